"""Dense tensors in storage: planned reads of Zarr arrays, arrays that other libraries read, and `convert`."""
