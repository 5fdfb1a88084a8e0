"""A pickle whose contents were changed loads as something that works, or raises an mpsx.Error."""

import contextlib
import copy
import pickle

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import mpsx
from mpsx import nn
from mpsx._conformance.nn import LLAMA3

from .support import counting, full, upload

# Pickle's own opcodes can call anything, so only the values that mpsx is handed are changed.
SCALARS = st.one_of(
    st.sampled_from(
        [None, True, 2**31, 2**62, 2**63, -(2**63), 2**200, "int4", "fast", "cpu", b""]
    ),
    st.integers(-3, 20),
    st.floats(),
    st.text(max_size=3),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=18).map(tuple)
        | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=18,
)


def subjects():
    """Each object, with sources on which it works."""
    x, indices = upload("cpu", counting(4, 8)), full("cpu", (4,), 1, "int32")
    weight = mpsx.quantize(counting(8, 8), group_size=3, device="cpu")
    table = mpsx.quantize(counting(8, 8), "nf4", device="cpu")
    codes, *extras = weight.sources
    yield mpsx.MatrixMultiplication(2.0, label="product"), (x, x.T)
    yield mpsx.QuantizedMatrixMultiplication(weight.descriptor), (codes, x.T, *extras)
    yield mpsx.AffineInt4Dequantize(weight.descriptor), weight.sources
    yield mpsx.VectorLUTDequantize(0), (codes, full("cpu", (16, 2), 1))
    yield mpsx.Linear(weight, x[0]), (x,)
    yield mpsx.Gather(1), (x, indices)
    yield mpsx.StridedSlice([2, -1], [0, 5], [4, None]), (x,)
    yield mpsx.Pad([1, 0], [0, 1], fill_values=range(9)), (x,)
    yield mpsx.Pad(mpsx.ImageCoordinate(1, 1, 0)), (x[None],)
    yield nn.LayerNorm([8]), (x,)
    yield nn.ArgMax(0, True), (x,)
    yield nn.RoPE(dims=4, scaling=LLAMA3, divisors=[1, 2]), (x, indices)
    yield nn.Embedding(table), (indices,)
    yield nn.Attention(0.5), (x[None], x[None], x[None])


class Reduced:
    """Pickles as whatever an object's __reduce__ gave, after changes."""

    def __init__(self, function, *rest):
        self.function, self.rest = function, rest

    def restore(self):
        arguments, *state = rebuild(self.rest)
        restored = self.function(*arguments)
        if state and state[0] is not None:
            if hasattr(restored, "__setstate__"):
                restored.__setstate__(state[0])
            else:
                vars(restored).update(state[0])
        return restored


def rebuild(value):
    if isinstance(value, Reduced):
        return value.restore()
    if isinstance(value, dict):
        return {key: rebuild(item) for key, item in value.items()}
    return tuple(map(rebuild, value)) if type(value) is tuple else value


def damage(data, value):
    """Replaces or removes one part, at any depth."""
    if isinstance(
        value, mpsx.MultiaryBase | mpsx.NDArray | mpsx.QuantizedArray | mpsx.QuantizationDescriptor
    ):
        function, arguments, *state = value.__reduce_ex__(4)[:3]
        if state and state[0] is not None:
            return Reduced(function, arguments, damage(data, state[0]))
        changed = list(arguments)
        place = data.draw(st.integers(0, len(changed) - 1))
        changed[place] = damage(data, changed[place])
        return Reduced(function, tuple(changed))
    if type(value) in (dict, tuple) and value and data.draw(st.integers(0, 9)):
        parts = dict(value if isinstance(value, dict) else enumerate(value))
        key = data.draw(st.sampled_from(sorted(parts, key=lambda key: key != "parameters")))
        if data.draw(st.integers(0, 9)):
            parts[key] = damage(data, parts[key])
        else:
            del parts[key]
        return parts if isinstance(value, dict) else tuple(parts.values())
    return data.draw(SCALARS | VALUES)


def test_damage(search):
    cases = list(subjects())
    for kernel, sources in cases:
        loaded = pickle.loads(pickle.dumps(kernel)).copy("cpu")
        np.testing.assert_array_equal(loaded(*sources).numpy(), kernel(*sources).numpy())

    @settings(search, max_examples=20 * search.max_examples)
    @given(st.sampled_from(cases), st.data())
    def check(case, data):
        kernel, sources = case
        with contextlib.suppress(mpsx.Error):
            loaded = damage(data, kernel).restore()
            repr(copy.copy(loaded))
            if np.prod(loaded.destination_descriptor(*sources).shape, dtype=float) < 1e6:
                loaded(*sources)

    check()
