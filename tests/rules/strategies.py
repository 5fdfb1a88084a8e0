"""Hypothesis strategies for the conformance problems whose arguments depend on each other.

A problem that is not here is fuzzed all the same, by variations.
"""

from dataclasses import replace
from functools import partial

from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from mpsx._conformance import arrays, custom, gradients, matmul, nn, quantized
from mpsx._conformance.attention import MASKS, attention as attention_problem
from mpsx._conformance.codes import PER_ROW, PER_TENSOR, Coding
from mpsx._conformance.functions import FUNCTIONS
from mpsx._conformance.operand import DTYPES, FLOATS, INTEGERS, NIBBLES, PLAIN, WHOLE, Layout

PROBLEMS = {}

one_of = st.sampled_from
flags = st.booleans()
floats = one_of(FLOATS)
maybe_floats = st.none() | floats
index_dtypes = one_of(INTEGERS)
whole_byte_dtypes = one_of(arrays.WHOLE_BYTE_DTYPES)
precisions = one_of(quantized.PRECISIONS)
factors = one_of([1.0, 0.0, -0.5, 3.0])
steps = one_of([1, 1, -1, 2, -3])
short = one_of([1, 2, 3, 4, 0])
lengths = st.integers(1, 70) | one_of([1, 2, 0, 16, 32, 64, 96, 128, 129, 256, 300])
positive_lengths = lengths.filter(bool)

views = st.builds(
    Layout,
    guarded=flags,
    transposed=flags,
    fortran=flags,
    step=steps,
    outer_step=steps,
    row_padding=st.integers(0, 5),
    offset=st.integers(0, 3),
)
# Fast paths take rows that are dense, though perhaps apart or misaligned.
dense_rows = st.builds(Layout, transposed=flags, row_padding=one_of([0, 1, 8]), offset=short)
out_layouts = st.just(PLAIN) | dense_rows | views.map(partial(replace, guarded=True))
layouts = st.one_of(
    st.just(WHOLE),
    st.builds(Layout, guarded=st.just(False), transposed=flags),
    dense_rows,
    views,
    st.builds(Layout, broadcast_axis=one_of([0, -1])),
)
BOTH_LAYOUTS = {"layout": layouts, "out_layout": out_layouts}
BACKWARD = {"dtype": floats, "accumulate": flags, "temporary": flags, **BOTH_LAYOUTS}


def problem(build, **independent):
    """Registers a function that draws the arguments of `build` that depend on each other."""

    def register(draw_arguments):
        parts = st.tuples(st.composite(draw_arguments)(), st.fixed_dictionaries(independent))
        PROBLEMS[draw_arguments.__name__] = build, parts.map(lambda pair: pair[0] | pair[1])

    return register


def draw_shape(draw, last=lengths):
    """A long last axis, or a long first one, among short ones."""
    shape = (*draw(st.lists(short, max_size=4)), draw(last))
    return shape[::-1] if last is lengths and draw(flags) else shape


def draw_axis(draw, shape):
    return draw(st.integers(-len(shape), len(shape) - 1))


def draw_broadcast_of(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(length if draw(flags) else 1 for length in kept)


def draw_pair(draw):
    shape = draw_shape(draw)
    return dict(
        zip("ab", draw(st.permutations([shape, draw_broadcast_of(draw, shape)])), strict=True)
    )


def draw_product(draw):
    """The shapes of a, b and a @ b."""
    m, k, n = draw(short | lengths), draw(lengths), draw(lengths)
    (left, right), batch = draw(mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=2))
    form = draw(one_of(["matrices", "matrices", "batches", "row", "column"]))
    return {
        "matrices": ((m, k), (k, n), (m, n)),
        "batches": ((*left, m, k), (*right, k, n), (*batch, m, n)),
        "row": ((k,), (*right, k, n), (*right, n)),
        "column": ((*left, m, k), (k,), (*left, m)),
    }[form]


def draw_coding(draw, tables=(None, None, "shared", "scaled", "blocked")):
    blocks = {
        "group": draw(one_of([32, 32, 64, 128, 16, 8, 5, PER_ROW, PER_TENSOR])),
        "across": draw(one_of([1, 1, 1, 2])),
        "floats": draw(floats),
    }
    if table := draw(one_of(tables)):
        return Coding(draw(one_of(["uint4", "uint8"])), table=table, **blocks)
    dtype = draw(one_of(quantized.CODE_DTYPES))
    extras = {"zero_point": draw(flags), "min_value": draw(flags)}
    return Coding(dtype, implicit=dtype == "int4" and draw(flags), **extras, **blocks)


def draw_vector(draw, coding, shape):
    """Perhaps makes vectors of a table's entries, where their length divides an axis."""
    axis, length = draw_axis(draw, shape), draw(one_of([1, 2, 3, 4]))
    if coding.table and shape[axis] % length == 0 and draw(flags):
        return replace(coding, vector_axis=axis, vector_length=length)
    return coding


def draw_cuts(draw):
    shape = draw_shape(draw)
    ends = st.none() | st.integers(-80, 80) | st.integers(-4, 4)
    cuts = st.builds(slice, ends, ends, st.none() | steps | one_of([7, -100]))
    return {"shape": shape, "cuts": tuple(draw(st.lists(cuts, max_size=len(shape))))}


def draw_indexing(draw):
    shape = draw_shape(draw)
    axis = draw_axis(draw, shape)
    indices = tuple(draw(st.lists(short | st.just(9), max_size=2))) if shape[axis] else (0,)
    return {"shape": shape, "axis": axis, "indices": indices, "index_dtype": draw(index_dtypes)}


@problem(
    matmul.matmul,
    dtype=floats,
    b_dtype=maybe_floats,
    a_layout=layouts,
    b_layout=layouts,
    c_layout=layouts,
    out_layout=out_layouts,
    alpha=factors,
    beta=factors,
)
def matrix_multiplication(draw):
    a, b, result = draw_product(draw)
    if draw(flags):
        c = draw_broadcast_of(draw, result) if draw(flags) else None
        return {"a": a, "b": b, "c": c, "c_dtype": draw(floats), "out_dtype": draw(maybe_floats)}
    dtype = draw(floats)
    return {"a": a, "b": b, "c": result, "c_dtype": dtype, "out_dtype": dtype, "in_place": True}


@problem(
    quantized.quantized_matmul,
    dtype=floats,
    out_dtype=maybe_floats,
    a_layout=layouts,
    b_layout=layouts,
    out_layout=out_layouts,
    alpha=factors,
    precision=precisions,
)
def quantized_matrix_multiplication(draw):
    a, b, _ = draw_product(draw)
    sides = draw(one_of([["right"], ["right"], ["left"], ["left", "right"]]))
    shapes = {"left": a, "right": b}
    codings = {side: draw_vector(draw, draw_coding(draw), shapes[side]) for side in sides}
    return {"a": a, "b": b, **codings}


@problem(
    quantized.linear,
    n=lengths,
    dtype=floats,
    weight_dtype=maybe_floats,
    bias=maybe_floats,
    residual=flags,
    in_place=flags,
    x_layout=layouts,
    weight_layout=st.just(WHOLE) | layouts,
    out_layout=out_layouts,
    precision=precisions,
    repack=flags,
)
def linear(draw):
    rows = draw(st.lists(short, max_size=2) | st.tuples(lengths))
    depth = draw(lengths | st.integers(1, 20).map(lambda groups: 32 * groups))
    return {"x": (*rows, depth), "coding": draw_coding(draw) if draw(short) else None}


@problem(quantized.linear, dtype=floats, bias=maybe_floats, precision=precisions, in_place=flags)
def long_linear(draw):
    """Past the sizes at which a product is cut into panels, or shared between threads."""
    sizes = [draw(st.integers(1, 40)), draw(st.integers(1, 150)), draw(st.integers(400, 2200))]
    m, n, k = draw(st.permutations(sizes))
    return {
        "x": (m, -(-k // 32) * 32 if draw(flags) else k),
        "n": n,
        "coding": draw_coding(draw) if draw(flags) else None,
        "weight_layout": draw(st.just(WHOLE) | dense_rows),
    }


@problem(quantized.dequantize, out_dtype=maybe_floats, **BOTH_LAYOUTS)
def dequantize(draw):
    shape = draw_shape(draw)
    coding = draw_coding(draw, (None, "shared", "blocked"))
    if coding.table:
        # These kernels take no descriptor, so their blocks are never short.
        coding = replace(coding, group=draw(one_of([1, PER_ROW, PER_TENSOR])), across=1)
    return {
        "shape": shape,
        "coding": draw_vector(draw, coding, shape),
        "axis": draw_axis(draw, shape),
    }


@problem(arrays.identity, dtype=one_of(DTYPES), layout=layouts)
def identity(draw):
    shape, out_dtype = draw_shape(draw), draw(one_of(DTYPES))
    if out_dtype in NIBBLES:
        return {"shape": (*shape[:-1], shape[-1] // 2 * 2), "out_dtype": out_dtype}
    return {"shape": shape, "out_dtype": out_dtype, "out_layout": draw(out_layouts)}


@problem(arrays.identity, dtype=whole_byte_dtypes, **BOTH_LAYOUTS)
def copy(draw):
    return {"shape": draw(st.tuples(lengths, lengths)) if draw(flags) else draw_shape(draw)}


@problem(arrays.reshape, dtype=whole_byte_dtypes, **BOTH_LAYOUTS)
def reshape(draw):
    shape = draw_shape(draw)
    return {"shape": shape, "new_shape": tuple(draw(st.permutations([*shape, 1])))}


@problem(arrays.gather, dtype=whole_byte_dtypes, index_layout=layouts, **BOTH_LAYOUTS)
def gather(draw):
    return draw_indexing(draw)


@problem(arrays.strided_slice, dtype=whole_byte_dtypes, **BOTH_LAYOUTS)
def strided_slice(draw):
    return draw_cuts(draw)


@problem(arrays.pad, dtype=whole_byte_dtypes, **BOTH_LAYOUTS)
def pad(draw):
    shape = draw_shape(draw)[-4:]
    image = len(shape) >= 3 and draw(flags)
    sizes = st.tuples(*[one_of([0, 0, 1, 2, 5])] * (3 if image else len(shape)))
    return {
        "shape": shape,
        "before": draw(sizes),
        "after": draw(sizes),
        "image": image,
        "mode": draw(one_of(list(arrays.PAD_MODES) if all(shape) else ["ZERO", "CONSTANT"])),
        "per_channel": shape[-1] > 0 and draw(flags),
    }


@problem(custom.add_scaled, **BOTH_LAYOUTS)
def custom_kernel(draw):
    return {"shape": draw_shape(draw)}


@problem(gradients.gather_gradient, **BACKWARD)
def gather_gradient(draw):
    return draw_indexing(draw)


@problem(gradients.slice_gradient, **BACKWARD)
def slice_gradient(draw):
    return draw_cuts(draw)


@problem(gradients.matmul_gradient, side=one_of(gradients.SIDES), alpha=factors, **BACKWARD)
def matmul_gradient(draw):
    a, b, _ = draw_product(draw)
    return {"a": a, "b": b}


@problem(
    gradients.binary_gradient,
    function=one_of(["Add", "Multiply"]),
    side=one_of(gradients.SIDES),
    **BACKWARD,
)
def binary_gradient(draw):
    return draw_pair(draw)


@st.composite
def elementwise(draw, name, dtypes):
    arguments = {"function": name, "dtype": draw(dtypes)}
    arguments |= draw(st.fixed_dictionaries(BOTH_LAYOUTS))
    if FUNCTIONS[name].is_binary:
        others = maybe_floats if dtypes is floats else st.none()
        return arguments | draw_pair(draw) | {"b_dtype": draw(others), "out_dtype": draw(others)}
    spread = draw(one_of([1.0, 20.0, 1e-3])) if dtypes is floats else 1.0
    return arguments | {"a": draw_shape(draw), "spread": spread, "in_place": draw(flags)}


for name, function in FUNCTIONS.items():
    PROBLEMS[name] = nn.elementwise, elementwise(name, floats)
    if function.takes_integers:
        PROBLEMS[f"{name}-integers"] = nn.elementwise, elementwise(name, index_dtypes)


@problem(nn.norm, dtype=floats, parameter_dtype=maybe_floats, in_place=flags, **BOTH_LAYOUTS)
def norm(draw):
    shape, (name, most) = draw_shape(draw), draw(one_of([("RMSNorm", 1), ("LayerNorm", 2)]))
    axes, parameters = draw(st.integers(0, len(shape))), draw(st.integers(0, most))
    return {"name": name, "shape": shape, "axes": axes, "parameters": parameters}


@problem(
    nn.argmax,
    dtype=floats,
    out_dtype=one_of(["int64", "int32"]),
    keepdim=flags,
    seeks_least=flags,
    among=st.lists(st.floats(width=16), max_size=8).map(tuple),
    **BOTH_LAYOUTS,
)
def argmax(draw):
    shape = tuple(length or 1 for length in draw_shape(draw))
    return {"shape": shape, "dim": draw_axis(draw, shape)}


@problem(
    nn.rope,
    dtype=floats,
    index_dtype=index_dtypes,
    interleaved=flags,
    scaling=one_of([None, nn.LLAMA3]),
    divided=flags,
    in_place=flags,
    **BOTH_LAYOUTS,
)
def rope(draw):
    shape = draw_shape(draw, st.integers(2, 70))
    dims = None if shape[-1] % 2 == 0 and draw(flags) else 2 * draw(st.integers(1, shape[-1] // 2))
    return {"shape": shape, "positions": draw_broadcast_of(draw, shape[:-1]), "dims": dims}


@problem(nn.embedding, dtype=floats, out_dtype=floats, index_dtype=index_dtypes, **BOTH_LAYOUTS)
def embedding(draw):
    shape = draw(st.integers(1, 20)), draw(lengths)
    coding = draw_vector(draw, draw_coding(draw), shape) if draw(flags) else None
    return {"shape": shape, "indices": tuple(draw(st.lists(short, max_size=2))), "coding": coding}


@problem(nn.scatter, dtype=whole_byte_dtypes, index_dtype=index_dtypes, **BOTH_LAYOUTS)
def scatter(draw):
    shape = draw_shape(draw)
    dim = draw_axis(draw, shape)
    return {"shape": shape, "dim": dim, "count": draw(st.integers(0, 12)) if shape[dim] else 0}


@problem(
    attention_problem,
    batch=st.lists(st.integers(1, 2), max_size=2).map(tuple),
    queries=short | st.integers(1, 20),
    size=st.integers(1, 70) | one_of([64, 128]),
    value_size=st.none() | st.integers(1, 70),
    scale=one_of([None, 0.0, -0.2, 1.0]),
    softcap=one_of([None, None, 0.7, 50.0]),
    mask=one_of([None, None, *MASKS]),
    mask_dtype=st.just("bool") | floats,
    mask_layout=st.just(WHOLE) | views,
    dtype=floats,
    cache_dtype=maybe_floats,
    layout=st.just(WHOLE) | dense_rows | views,
    out_layout=out_layouts,
)
def attention(draw):
    groups, keys = draw(st.integers(1, 2)), draw(positive_lengths)
    filled = draw(st.none() | st.integers(1, keys))
    causal = draw(flags)
    return {
        "causal": causal,
        "window": draw(st.none() | st.integers(1, keys + 1)) if causal or filled else None,
        "groups": groups,
        "heads": groups * draw(short.filter(bool)),
        "keys": keys,
        "filled": filled,
    }
