"""Copying and pickling of kernels and arrays."""

import base64
import copy
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx
from mpsx._conformance.problem import compare

from ..kernel_cases import PICKLABLE_KERNELS, Call, variants_of
from .released_kernels import EXAMPLES, X, weight

# Written once. Whatever mpsx becomes, it must go on reading these.
VERSION_1 = json.loads(Path(__file__).with_name("pickles_version_1.json").read_text())


class Scaled(mpsx.MatrixMultiplication):
    def __init__(self, note):
        super().__init__(alpha=4.0)
        self.note = note


def distinct_calls(name, device):
    """A call for each set of parameters that the kernel has in its conformance cases."""
    calls = (Call.of(variant, device) for variant in variants_of(name))
    return {repr(call.kernel): call for call in calls}.values()


@pytest.mark.parametrize("name", PICKLABLE_KERNELS)
def test_copies_and_pickles_compute_the_same(device, name):
    for call in distinct_calls(name, device):
        kernel, expected = call.kernel, call.run().tobytes()
        kernel.label = "product é"
        loaded = [pickle.loads(pickle.dumps(kernel, protocol)) for protocol in (0, 4, 5)]
        copies = [copy.copy(kernel), copy.deepcopy(kernel), loaded[0].copy(device=str(device))]
        assert [twin.device for twin in loaded + copies] == [None] * 3 + [device] * 3
        for twin in loaded + copies:
            if call.problem.held:
                # A pickle makes weights contiguous, which may change the order of the sums.
                compare(call.run(twin), call.problem)
            else:
                assert call.run(twin).tobytes() == expected, kernel
            assert (type(twin), twin.label) == (type(kernel), kernel.label)
            twin.label = "changed"
        assert kernel.label != "changed"


@pytest.mark.parametrize("name", sorted(VERSION_1.keys() - {"CustomKernel"}))
def test_a_released_pickle_opens_whole(device, name):
    example = EXAMPLES[name](device)
    loaded = pickle.loads(base64.b64decode(VERSION_1[name]))
    assert (type(loaded), loaded.device) == (type(example.kernel), None)
    assert repr(loaded.copy(device)) == repr(example.kernel.copy(device))
    assert_array_equal(example.run(device, loaded), example.run(device))


def test_attention_pickles_with_and_without_a_window_and_softcap():
    released = pickle.loads(base64.b64decode(VERSION_1["Attention"]))
    assert (released.scale, released.window, released.softcap) == (0.5, None, None)
    released.window, released.softcap = 3, 20.0
    loaded = pickle.loads(pickle.dumps(released))
    assert (loaded.scale, loaded.is_causal, loaded.window, loaded.softcap) == (0.5, False, 3, 20)


def test_a_kept_custom_kernel():
    kernel = pickle.loads(base64.b64decode(VERSION_1["CustomKernel"]))
    assert (kernel.name, kernel.metal, kernel.cuda) == ("entry", "metal source", "cuda source")
    assert [(x.dtype.name, x.item()) for x in kernel.scalars] == [("int32", 1), ("float16", 0.5)]
    assert kernel.info == mpsx.CustomKernelInfo(idiv=mpsx.IntegerDivisionParams.find(3))
    assert (kernel.result, kernel.grid) == (mpsx.NDArrayDescriptor(2, "int8"), (2, 1, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "version 2.*upgrade"),
        ({"version": None}, "version"),
        ({"parameters": None}, "damaged"),
        ({"parameters": {"label": None, "newer": 1}}, "other parameters"),
        ({"parameters": {"label": None, "axis": 2**40}}, "axis"),
    ],
)
def test_a_newer_or_damaged_kernel_is_refused(change, message):
    make, arguments, state = mpsx.Gather().__reduce__()
    with pytest.raises(mpsx.Error, match=message):
        make(*arguments).__setstate__(state | change)


def test_subclasses_keep_their_attributes():
    for twin in (copy.copy(Scaled("kept")), pickle.loads(pickle.dumps(Scaled("kept")))):
        assert (type(twin), twin.note, twin.alpha) == (Scaled, "kept", 4)


def test_a_copy_shares_weights_and_a_deep_copy_does_not(device):
    linear = mpsx.Linear(weight(device))
    shallow, deep = copy.copy(linear), copy.deepcopy(linear)
    before = linear(X).numpy()
    linear.weight.sources[1].write(np.array([0.5, 2]) * 2)
    assert_array_equal(shallow(X).numpy(), 2 * before)
    assert_array_equal(deep(X).numpy(), before)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "int4", "uint4"])
@pytest.mark.parametrize("key", [..., np.s_[::-1, :3], np.s_[1, 0, ...], np.s_[:, :0]], ids=str)
def test_arrays(device, protocol, dtype, key):
    array = mpsx.asarray(np.arange(12).reshape(3, 4) % 7, dtype, device=device)[key]
    for view in (array, array.T):
        loaded = pickle.loads(pickle.dumps(view, protocol))
        assert (loaded.dtype, loaded.device) == (dtype, device)
        assert_array_equal(loaded.numpy(), view.numpy(), strict=True)
    if dtype != "int4" and dtype != "uint4":
        loaded.write(0)
        assert array.numpy().any() or array.size == 0


def test_four_bit_rows_that_start_inside_a_byte():
    codes = np.arange(15).reshape(3, 5)
    array = mpsx.bnns.NDArrayDescriptor.allocate(codes, data_type="uint4").to_array()[:, :4]
    assert_array_equal(pickle.loads(pickle.dumps(array)).numpy(), codes[:, :4])


def test_weights_go_out_of_band_without_a_copy():
    original = mpsx.quantize(np.random.default_rng(0).standard_normal((64, 256)), device="cpu")
    buffers = []
    data = pickle.dumps(mpsx.Linear(original), 5, buffer_callback=buffers.append)
    assert len(data) < 1000
    assert sum(buffer.raw().nbytes for buffer in buffers) == original.nbytes
    loaded = pickle.loads(data, buffers=buffers).weight
    for mine, theirs in zip(loaded.sources, original.sources, strict=True):
        assert np.shares_memory(mine.view("uint8"), theirs.view("uint8"))


def test_a_newer_or_damaged_array_is_refused():
    restore, (version, *rest) = mpsx.zeros(4, device="cpu").__reduce_ex__(4)
    with pytest.raises(mpsx.InvalidValueError, match="upgrade"):
        restore(version + 1, *rest)
    with pytest.raises(mpsx.InvalidValueError, match="damaged"):
        restore(version, "float32", (5,), *rest[2:])
