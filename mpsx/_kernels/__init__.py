"""What every kernel has, and the kernels on plain arrays that mirror Apple's."""
