"""The parts of `Thaw`, a file for each thing that a fit is used for."""
