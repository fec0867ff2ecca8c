"""CP of a tensor with modes so long that no process has a row for every slice."""
