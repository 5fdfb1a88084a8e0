"""The names of the Array API standard that mpsx lacks, and why."""

from mpsx._base.errors import Error

_UNIQUES = ("unique_all", "unique_counts", "unique_inverse", "unique_values")
_REASONS = {
    "float64": "Apple's GPUs have no such type; use float32",
    **dict.fromkeys(("complex64", "complex128", "imag", "fft"), "there are no complex numbers"),
    **dict.fromkeys(("nonzero", *_UNIQUES), "the shape of its result would depend on values"),
    "linalg": "there are only matmul, tensordot, vecdot and matrix_transpose",
}


class LeftOutError(Error, AttributeError):
    """An AttributeError too, since libraries ask for these names with hasattr."""


def refuse_left_out(name: str) -> None:
    if name in _REASONS:
        raise LeftOutError(f"mpsx leaves out {name}: {_REASONS[name]}")
