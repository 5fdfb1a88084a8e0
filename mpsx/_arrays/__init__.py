"""NDArray, and the functions that make one."""
