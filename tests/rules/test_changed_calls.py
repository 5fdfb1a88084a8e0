"""Each kernel's conformance problems, with arrays that are wrong or that overlap."""

import math

import pytest
from hypothesis import given, strategies as st

import mpsx
from mpsx._conformance.functions import FUNCTIONS
from mpsx._conformance.operand import DTYPES, NIBBLES, host_dtype
from mpsx._conformance.problem import compare

from ..kernel_cases import KERNELS, Call, variants_of
from .support import assert_holds, counting, identity, raises, upload

# Nothing can check a CustomKernel's arrays, since only its author knows what its code reads.
CHECKED_KERNELS = [name for name in KERNELS if name != "CustomKernel"]


@st.composite
def changed(draw, arrays):
    """One array is dropped, repeated, or replaced by zeros of another shape or dtype."""
    place = draw(st.integers(0, len(arrays) - 1))
    old = arrays[place]
    shape, dtype = list(old.shape), old.dtype
    match draw(st.sampled_from(["length", "rank", "dtype", "count"])):
        case "length" if shape:
            shape[draw(st.integers(0, len(shape) - 1))] = draw(st.integers(0, 9))
        case "length" | "rank":
            shape = draw(st.sampled_from([[], shape[1:], [*shape, 2], [1, *shape[:15]]]))
        case "dtype":
            dtype = draw(st.sampled_from(DTYPES))
        case "count":
            return arrays[:place] + [old] * draw(st.sampled_from([0, 2])) + arrays[place + 1 :]
    return [*arrays[:place], mpsx.zeros(shape[:16], dtype, device=old.device), *arrays[place + 1 :]]


@pytest.mark.parametrize("name", CHECKED_KERNELS)
def test_a_changed_call_runs_or_is_refused_at_no_cost_to_the_buffer(device, search, name):
    @search
    @given(st.sampled_from(variants_of(name)), st.data())
    def check(variant, data):
        call = Call.of(variant, device)
        *sources, out = data.draw(changed([*call.sources, call.destination()]))
        before, cb = out.numpy().tobytes(), device.command_buffer()
        is_refused = False
        try:
            call.problem.encode(call.kernel, cb, *sources, out=out)
        except mpsx.Error:
            is_refused = True
        copied = identity.encode(cb, upload(device, counting(3)))
        try:
            cb.commit()
            cb.wait()
        except mpsx.OutOfRangeError:
            return  # only the run can find a bad index
        assert_holds(copied, counting(3))
        assert not is_refused or out.numpy().tobytes() == before

    check()


@pytest.mark.parametrize("name", CHECKED_KERNELS)
def test_a_destination_of_another_rank_is_refused(device, name):
    call = Call.of(variants_of(name)[0], device)
    out = mpsx.zeros((*call.problem.expected.shape, 2), call.problem.out_dtype, device=device)
    with raises(ValueError, name):
        call.run(out=out)


@pytest.mark.parametrize(
    "name", [name for name, f in FUNCTIONS.items() if not f.takes_integers and name != "tanh"]
)
def test_a_function_of_floats_refuses_integers(device, name):
    function = FUNCTIONS[name]
    kernel = getattr(mpsx.nn, function.kernel)(**function.arguments)
    with raises(TypeError, function.kernel, "int32"):
        kernel(*[mpsx.zeros(4, "int32", device=device)] * (1 + function.is_binary))


def array_in(memory, start, shape, dtype):
    size = math.prod(shape) * host_dtype(dtype).itemsize
    return memory[start : start + size].view(dtype).reshape(shape)


@pytest.mark.parametrize("name", KERNELS)
def test_the_destination_may_overlap_any_source(device, name):
    call = Call.of(variants_of(name)[0], device)
    problem = call.problem
    for place, source in enumerate(problem.sources):
        if source.dtype in NIBBLES:
            continue
        size = 8 * (source.values.size + problem.expected.size + 1)
        memory = mpsx.zeros(size, "uint8", device=device)
        out = array_in(memory, 8, problem.expected.shape, problem.out_dtype)
        moved = array_in(memory, 0, source.values.shape, source.dtype)
        moved.write(source.values)
        # A kernel that reads its destination finds the source's bytes there.
        apart = call.run(out=mpsx.asarray(out, copy=True))
        sources = [*call.sources[:place], moved, *call.sources[place + 1 :]]
        shared = call._replace(sources=sources).run(out=out)
        if problem.initial:
            assert shared.tobytes() == apart.tobytes()
        else:
            compare(shared, problem)
