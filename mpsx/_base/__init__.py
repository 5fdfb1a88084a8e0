"""Errors, dtypes and argument checks, in plain Python that needs no device."""
