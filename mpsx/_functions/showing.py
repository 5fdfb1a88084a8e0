"""An array as text."""

from itertools import chain
from math import prod

import numpy as np

from mpsx._arrays.ndarray import NDArray, restride
from mpsx._base.errors import InvalidValueError, MisuseError

_PREFIX = "NDArray("


def show_array(x: NDArray) -> str:
    """Follows NumPy's print options. Of a large array, it reads only what it shows."""
    options = np.get_printoptions()
    edge, is_long = options["edgeitems"], x.size > options["threshold"]
    details = f"dtype={x.dtype}, device='{x.device}')"
    with_shape = f"shape={x.shape}, {details}"
    try:
        values = (_corners(x, edge) if is_long else x).numpy()
    except (MisuseError, InvalidValueError):  # no values yet, or too many long axes
        return _PREFIX + with_shape
    if x.dtype.name == "bfloat16":
        values = values.astype(np.float32)
    threshold = 0 if is_long else options["threshold"]
    text = np.array2string(values, separator=", ", prefix=_PREFIX, threshold=threshold)
    return f"{_PREFIX}{text}, {with_shape if is_long or x.size == 0 else details}"


def _corners(x: NDArray, edge: int) -> NDArray:
    """Each long axis keeps its ends, with a position more of each for NumPy to leave out."""
    lengths, steps = [], []
    for length, stride in zip(x.shape, x.strides, strict=True):
        lengths.append([2, edge + 1] if length > 2 * edge + 2 else [length])
        steps.append([(length - edge - 1) * stride, stride][-len(lengths[-1]) :])
    ends = restride(x, [*chain(*lengths)], [*chain(*steps)], 0)
    return ends.copy().reshape(tuple(map(prod, lengths)))
