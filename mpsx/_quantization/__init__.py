"""4- and 8-bit weights, and the kernels that take them."""
