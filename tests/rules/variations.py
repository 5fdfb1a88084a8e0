"""Hypothesis strategies that vary the conformance cases, whatever their kernel.

They go by the builder's signature, so a new kernel is fuzzed with no edit here or in strategies.
"""

import inspect
import math
from collections import defaultdict

from hypothesis import strategies as st

from mpsx._conformance.operand import FLOATS, INTEGERS

from ..kernel_cases import QUICK_CASES
from . import strategies
from .strategies import draw_axis, draw_shape, flags, layouts, lengths, one_of, out_layouts, short

AXIS_NAMES = {"dim", "dims", "axis", "axes"}
MOST_ELEMENTS = 100_000


def draw_shapes(draw, arguments, names):
    """Other lengths. Those that were equal stay equal, and a 1 stays, as it may broadcast."""
    old = sorted({length for name in names for length in arguments[name]} - {1})
    longest = draw(one_of(old)) if old else None
    new = {length: draw(lengths if length == longest else short) for length in old}
    shapes = {name: tuple(new.get(length, 1) for length in arguments[name]) for name in names}
    # A length that stands on many axes can make a huge array. Then the case keeps its own shapes.
    return shapes if all(math.prod(shape) <= MOST_ELEMENTS for shape in shapes.values()) else {}


def shape_names(build):
    parameters = inspect.signature(build).parameters.values()
    return [p.name for p in parameters if "Shape" in str(p.annotation) and p.name not in AXIS_NAMES]


def draw_geometry(draw, arguments, build):
    shapes = [name for name in shape_names(build) if arguments[name] is not None]
    axes = AXIS_NAMES & arguments.keys()
    if len(shapes) == 1 and axes and all(type(arguments[name]) is int for name in axes):
        shape = draw_shape(draw)
        return {shapes[0]: shape} | {name: draw_axis(draw, shape) for name in sorted(axes)}
    return draw_shapes(draw, arguments, shapes)


def draw_dtypes(draw, arguments, variants):
    """Swaps each dtype, wherever it stands, for one of its kind that the cases use there too."""
    names = [name for name in arguments if name.endswith("dtype")]
    swapped = {}
    for kind in (FLOATS, INTEGERS):
        for old in kind:
            if places := [name for name in names if arguments[name] == old]:
                used = [new for new in kind if all(new in column(variants, n) for n in places)]
                swapped |= dict.fromkeys(places, draw(one_of(used)))
    return swapped


def column(variants, name):
    return [variant.get(name) for variant in variants]


@st.composite
def variations(draw, build, variants):
    """The arguments of one of the variants, with other shapes, dtypes, views and flags."""
    parameters = inspect.signature(build).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    variants = [defaults | variant for variant in variants]
    arguments = dict(draw(one_of(variants)))
    for name, value in arguments.items():
        if name.endswith("layout"):
            arguments[name] = draw(out_layouts if name == "out_layout" else layouts)
        elif isinstance(value, bool) and (name != "in_place" or "out_dtype" not in parameters):
            arguments[name] = draw(flags)
    arguments |= draw_geometry(draw, arguments, build)
    return arguments | draw_dtypes(draw, arguments, variants)


def all_problems():
    """The strategies written by hand, and variations for each builder that has none.

    A builder that takes no Shape is about particular values, which a variation would spoil.
    """
    written = {build for build, _ in strategies.PROBLEMS.values()}
    others = defaultdict(list)
    for case in QUICK_CASES:
        if case.build not in written and shape_names(case.build):
            others[case.kernel, case.build] += case.variants
    return strategies.PROBLEMS | {
        f"{kernel}-{build.__name__}": (build, variations(build, variants))
        for (kernel, build), variants in others.items()
    }
