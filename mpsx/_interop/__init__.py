"""Exchanges memory with NumPy and other libraries: the buffer protocol and DLPack."""
