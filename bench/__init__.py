"""Benchmarks of mpsx beside its peers. Run `python -m bench --help`."""
