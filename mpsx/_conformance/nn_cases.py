"""Cases for the kernels of mpsx.nn."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import inf, nan

from .case import Case, each, family, rows
from .codes import INT4, INT8, NF4, SYMMETRIC, Coding
from .functions import FUNCTIONS
from .nn import LLAMA3, argmax, elementwise, embedding, norm, rope, scatter, softmax
from .operand import DESTINATION_VIEWS, FLOATS, INTEGERS, PLAIN, Layout

_ROWS = ((1,), (300, 3), (9, 4), (3, 31), (2, 3, 33), (2, 577), (1, 4101), (0, 8))
_VIEWS = rows(
    "layout out_layout",
    *zip(DESTINATION_VIEWS[:3], DESTINATION_VIEWS[3:], strict=True),
    (Layout(step=-1, offset=1), Layout(transposed=True)),
)


def common_cases(
    case: Callable[..., Case], prefix: str = "", in_place: bool = True
) -> Iterator[Case]:
    yield case(f"{prefix}plain", each(dtype=FLOATS))
    yield case(f"{prefix}views", _VIEWS)
    if in_place:
        yield case(f"{prefix}in-place", each(out_layout=(PLAIN, Layout(step=2))), in_place=True)


def _elementwise() -> Iterator[Case]:
    broadcasts = rows("a b", ((3, 1, 5), (4, 1)), ((70,), ()), ((), ()), ((1, 4), (0, 4)))
    special = (0.0, -0.0, inf, -inf, nan, 1.0, -1.0, 20.0, -20.0, 1000.0, -1000.0)
    for index, (name, function) in enumerate(FUNCTIONS.items()):
        b = (5, 67) if function.is_binary else None
        case = family(function.kernel, elementwise, function=name, a=(5, 67), b=b)
        prefix = "".join(f"{value}-" for value in function.arguments.values())
        yield from common_cases(case, prefix)
        yield case(f"{prefix}large-values", each(spread=(10.0, 100.0, 1e15)))
        yield case(f"{prefix}near-zero", each(spread=(0.1, 1e-2, 1e-4, 1e-15)))
        # A column against a row gives every pair. Some of their products overflow float16.
        pairs = {"a": (len(special), 1), "b": (len(special),), "out_dtype": "float32"} if b else {}
        yield case(f"{prefix}special-values", each(dtype=FLOATS), among=special, **pairs)
        if b:
            yield case(f"{prefix}broadcasting", broadcasts)
            mixed = rows("dtype b_dtype out_dtype", ("float16", "bfloat16", "float32"))
            yield case(f"{prefix}mixed-dtypes", mixed)
        if function.takes_integers:
            yield case(f"{prefix}integers", each(dtype=INTEGERS[index % 2 :: 2]), b=b and (67,))


def _rows() -> Iterator[Case]:
    for name, parameters in (("RMSNorm", 1), ("LayerNorm", 2)):
        case = family(name, norm, name=name, shape=(5, 70), parameters=parameters)
        yield from common_cases(case)
        yield case("row-lengths", each(shape=_ROWS))
        yield case("fewer-parameters", each(parameters=range(parameters)))
        yield case("normalized-shape", each(axes=(1, 2, 3)), shape=(3, 4, 5))
        yield case("normalized-shape-of-a-view", axes=2, shape=(3, 4, 5), layout=Layout(step=2))
        yield case("half-parameters", parameter_dtype="bfloat16")
        yield case("far-from-zero", each(dtype=FLOATS[:2]), mean=1000.0)
        lengths = each(shape=((2, 256), (2, 768), (1, 40000)), mean=(100.1, 33333.3))
        yield case("constant-rows", lengths, spread=0.0)
        yield case("nearly-constant-rows", lengths, spread=2e-3)
        yield case("epsilon", each(spread=(0.0, 1e-2)), eps=1e-3)

    case = family("Softmax", softmax, shape=(5, 70))
    yield from common_cases(case)
    yield case("row-lengths", each(shape=_ROWS))
    yield case("dims", each(dim=(0, 1)), shape=(3, 4, 5))
    yield case("far-from-zero", each(mean=(1e4, -1e4)))
    yield case("masked", each(shape=((4, 9), (3, 700))), masked=True)

    for name in ("ArgMax", "ArgMin"):
        case = family(name, argmax, shape=(5, 70), seeks_least=name == "ArgMin")
        yield from common_cases(case, in_place=False)
        yield case("row-lengths", each(shape=(*_ROWS, (1, 49153))))
        dims = each(dim=(0, 1), keepdim=(False, True))
        yield case("dims", dims, shape=(3, 4, 5), out_dtype="int32")
        ties = ((-inf,), (-0.0, 0.0), (*range(-400, 0), inf, -inf), (*range(400), inf, nan, -nan))
        yield case("ties-and-nan", each(among=ties), shape=(4, 4500))
        integers = ("int8", "uint16", "int32", "int64", "uint64", "bool", "int4")
        yield case("integers", each(dtype=integers, shape=((2, 9000), (40, 9)), dim=(0, 1)))
        large = rows(
            "shape dim", ((1 << 20,), 0), ((1100, 1000), 0), ((1100, 1000), 1), ((9, 5, 24000), 1)
        )
        kinds = rows(
            "dtype among", ("float32", ()), ("float16", ties[-1]), ("int8", ()), ("uint32", ())
        )
        yield case("large", [{**size, **kind} for size in large for kind in kinds], slow=True)
        yield case("integer-ends", each(among=((0,), (255,))), dtype="uint8", shape=(2, 9000))

    case = family("RoPE", rope, shape=(3, 5, 16), positions=(5,))
    yield from common_cases(case)
    yield case("pairings", each(interleaved=(False, True), dims=(None, 6)), shape=(2, 5, 70))
    yield case("part-in-place", each(interleaved=(False, True)), dims=8, in_place=True)
    yield case("positions", each(positions=((), (3, 1), (3, 5))), index_dtype="int64")
    scalings = (LLAMA3, {"rope_type": "linear", "factor": 4.0})
    yield case("scaling", each(scaling=scalings), shape=(5, 64), base=500000.0, farthest=2000)
    yield case("divisors", divided=True)
    yield case("far-positions", farthest=130000)


def _tables() -> Iterator[Case]:
    case = family("Embedding", embedding, shape=(11, 96), indices=(6,))
    yield from common_cases(case, in_place=False)
    codings = (INT4, SYMMETRIC, INT8, NF4, Coding(zero_point=True, across=2))
    yield case("quantized", each(coding=codings))
    yield case("short-last-group", coding=INT4, shape=(11, 77), out_dtype="bfloat16")
    yield case("index-ranks", each(indices=((), (0,), (2, 3))), index_dtype="int64")

    case = family("Scatter", scatter, shape=(9, 12), count=3)
    yield from common_cases(case, in_place=False)
    yield case("integers", each(dtype=("int64", "uint8")), index_dtype="int64")
    yield case("dims", each(dim=(1, -1)), shape=(2, 9, 5))
    yield case("into-a-half-cache", each(out_dtype=FLOATS[1:]))
    yield case("last-repeat-wins", each(count=(0, 30, 700)))


def cases() -> Iterator[Case]:
    for part in (_elementwise, _rows, _tables):
        yield from part()
