"""Pickles from before a module moved, or before a kernel gained a parameter."""

import pickle
import subprocess
import sys

import pytest

import mpsx

# Where 0.1.0 kept the public names that pickle by their module.
FORMER_HOMES = {
    "_allocation": ["empty", "from_metal_buffer", "zeros"],
    "_array": ["NDArray"],
    "_commands": ["CommandBuffer", "Program"],
    "_creation": ["asarray", "from_dlpack", "pack"],
    "_device": ["CommandQueue", "Device", "device", "devices"],
    "_installation": ["get_include", "get_library_dir"],
    "_kernel": ["GatherGradientState", "GradientState"],
    "_library": ["get_num_threads", "set_num_threads"],
    "_profile": ["ProfileEntry"],
    "_quantize": ["quantize"],
}


@pytest.mark.parametrize("module", FORMER_HOMES)
def test_a_name_loads_from_its_former_module(module):
    for name in FORMER_HOMES[module]:
        assert pickle.loads(f"cmpsx.{module}\n{name}\n.".encode()) is getattr(mpsx, name)


def test_a_released_device_loads_before_mpsx_is_imported():
    released = b"cmpsx._device\ndevice\np0\n(Vcpu\np1\ntp2\nRp3\n."
    code = f"import pickle; print(pickle.loads({released!r}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "cpu\n"
    assert b"mpsx._" not in pickle.dumps(mpsx.device("cpu"))


class Tuned(mpsx.nn.LayerNorm):
    def __init__(self, eps=0.25):
        super().__init__(4, eps)


def restored_without(kernel, name):
    make, arguments, state = kernel.__reduce__()
    del state["parameters"][name]
    restored = make(*arguments)
    restored.__setstate__(state)
    return restored


def test_a_parameter_newer_than_the_pickle_takes_its_default():
    restored = restored_without(mpsx.nn.Sum(0, keepdim=True, label="kept"), "keepdim")
    assert (restored.dim, restored.keepdim, restored.label) == (0, False, "kept")
    assert restored([[1.0, 2.0], [3.0, 4.0]]).tolist() == [4, 6]
    assert restored_without(Tuned(), "eps").eps == 1e-5


def test_a_missing_parameter_without_a_default_is_refused():
    with pytest.raises(mpsx.InvalidValueError, match="other parameters"):
        restored_without(mpsx.VectorLUTDequantize(0), "vector_axis")


def test_a_released_checkpoint_opens_its_path(tmp_path):
    path = tmp_path / "weights.safetensors"
    mpsx.formats.save(path, {"x": [1.0, 2.0]})
    state = {"device": mpsx.device("cpu"), "path": path, "is_gguf": False, "config": {}}
    state |= {"_repository": None, "_mapped": False, "_single": False}
    checkpoint = mpsx.formats.Checkpoint.__new__(mpsx.formats.Checkpoint)
    checkpoint.__setstate__(state)
    assert checkpoint["x"].tolist() == [1, 2]
