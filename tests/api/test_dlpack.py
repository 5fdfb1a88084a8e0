import ctypes
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


class Legacy:
    """A producer from before DLPack 1.0, which offers nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class CudaInterfaceOnly:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


@pytest.mark.parametrize("dtype", ["float32", "float16", "int64", "int8", "uint16", "bool"])
@pytest.mark.parametrize("key", [..., np.s_[::-1, ::2], np.s_[1, 1, ...], np.s_[:0]], ids=str)
@pytest.mark.parametrize("producer", [lambda x: x, Legacy], ids=["versioned", "legacy"])
def test_numpy_round_trip_shares(dtype, key, producer):
    values = GRID.astype(dtype)[key]
    array = mpsx.from_dlpack(producer(values))
    back = np.from_dlpack(producer(array))
    assert array.device.kind == "cpu"
    assert_array_equal(back, values, strict=True)
    assert np.shares_memory(array, values) or values.size == 0
    assert np.shares_memory(back, values) or values.size == 0 or min(values.strides) < 0


def test_own_capsules_share(device):
    array = mpsx.asarray(GRID, mpsx.bfloat16, device=device)
    for version in (None, (1, 0)):
        imported = mpsx.from_dlpack(array.T.__dlpack__(max_version=version))
        imported[0].write(len(version or ()))
        assert (imported.dtype, imported.strides) == (mpsx.bfloat16, (1, 4))
        assert array.numpy()[:, 0].tolist() == [len(version or ())] * 3
    assert mpsx.from_dlpack(array).device is device


def test_a_negative_stride_that_was_divided_as_unsigned():
    capsule = GRID[::-1].__dlpack__()
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    strides = ctypes.POINTER(ctypes.c_int64).from_address(tensor + 32)
    assert strides[0] == -4
    strides[0] = (2**64 - 16) // 4  # as CuPy exports it
    assert_array_equal(mpsx.from_dlpack(capsule).numpy(), GRID[::-1])


def test_read_only_is_kept():
    frozen = GRID.copy()
    frozen.flags.writeable = False
    array = mpsx.from_dlpack(frozen)
    assert not np.from_dlpack(array).flags.writeable
    with pytest.raises(mpsx.InvalidValueError, match="read-only"):
        mpsx.Identity()(GRID, out=array)
    with pytest.raises(mpsx.SharingError, match="read-only"):
        array.__dlpack__()


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("consumed", [False, True])
def test_a_capsule_holds_the_owner_until_it_is_dropped(version, consumed):
    values = GRID.copy()
    owner = weakref.ref(values)
    holder = mpsx.from_dlpack(values).__dlpack__(max_version=version)
    if consumed:
        holder = mpsx.from_dlpack(holder)
    del values
    gc.collect()
    assert owner() is not None
    del holder
    assert owner() is None


def test_copies_on_request(device):
    array = mpsx.asarray(GRID, device=device, copy=True)
    twin = mpsx.from_dlpack(array.__dlpack__(copy=True, max_version=(1, 0)))
    on_host = mpsx.from_dlpack(array.__dlpack__(dl_device=(1, 0), copy=True))
    array.write(0)
    assert on_host.device.kind == "cpu"
    assert_array_equal(twin.numpy(), GRID)
    assert_array_equal(on_host.numpy(), GRID)


def test_refusals(device):
    array = mpsx.zeros(4, mpsx.uint8, device=device)
    capsule = array.__dlpack__()
    mpsx.from_dlpack(capsule)
    for attempt, error in [
        (lambda: mpsx.from_dlpack(capsule), mpsx.SharingError),
        (lambda: mpsx.from_dlpack([1]), mpsx.InvalidTypeError),
        (lambda: mpsx.from_dlpack(np.ones(2)), mpsx.InvalidTypeError),
        (lambda: mpsx.from_dlpack(GRID.astype(">f4")), mpsx.SharingError),
        (lambda: array.view(mpsx.uint4).__dlpack__(), mpsx.SharingError),
        (lambda: array.__dlpack__(dl_device=(10, 0)), mpsx.SharingError),
        (lambda: array.__dlpack__(stream="default"), mpsx.InvalidTypeError),
    ]:
        with pytest.raises(error):
            attempt()


def test_cuda_array_interface(device):
    array = mpsx.asarray(GRID, device=device, copy=True)
    assert hasattr(array, "__cuda_array_interface__") == (device.kind == "cuda")
    if device.kind == "cuda":
        queue = device.command_queue()
        for stream in (None, 1, 2, queue.native):
            imported = mpsx.asarray(CudaInterfaceOnly(array.T, stream=stream), copy=False)
            assert_array_equal(imported.numpy(), GRID.T)
        imported.write(0)
        assert not array.numpy().any()


class Producer:
    """Exports a copy unless it is told not to."""

    def __init__(self, can_share):
        self.values, self.can_share = np.zeros_like(GRID), can_share

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        shares = copy is False and self.can_share
        array = mpsx.asarray(self.values, device="cpu")
        return array.__dlpack__(max_version=max_version, copy=not shares)

    def __dlpack_device__(self):
        return 1, 0


class Convertible:
    """Has only `__array__`, as a data frame or a dataset on disk does."""

    def __init__(self, can_share):
        self.values, self.can_share = np.zeros_like(GRID), can_share

    def __array__(self, dtype=None, copy=None):
        return self.values[...] if self.can_share else self.values.copy()


WAYS_TO_FILL = {
    "out": lambda target: mpsx.Identity(device="cpu")(GRID, out=target),
    "asarray": lambda target: mpsx.asarray(target, device="cpu", copy=False).write(GRID),
    "from_dlpack": lambda target: mpsx.from_dlpack(target).write(GRID),
    "bnns": lambda target: mpsx.bnns.NDArrayDescriptor.from_array(target).to_array().write(GRID),
}


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *((Producer, way) for way in WAYS_TO_FILL),
        *((Convertible, way) for way in WAYS_TO_FILL if way != "from_dlpack"),
    ],
)
def test_what_must_be_shared_is_never_a_copy(kind, way):
    sharing, copying = kind(can_share=True), kind(can_share=False)
    WAYS_TO_FILL[way](sharing)
    assert_array_equal(sharing.values, GRID)
    with pytest.raises(mpsx.SharingError, match="copy"):
        WAYS_TO_FILL[way](copying)
    assert mpsx.asarray(copying, device="cpu").shape == GRID.shape


def test_a_reversed_view_is_shared_only_with_consumers_unlike_torch(device):
    array = mpsx.asarray(GRID, device=device)[::-1]
    for options in ({}, {"dl_device": array.__dlpack_device__()}):
        assert mpsx.from_dlpack(array.__dlpack__(**options)).strides == (4, 1)
        with pytest.raises(mpsx.SharingError, match="reversed"):
            array.__dlpack__(copy=False, **options)
    assert mpsx.from_dlpack(array.__dlpack__(dl_device=None, copy=False)).strides == (-4, 1)
    if device.shares_host_memory and np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        assert np.shares_memory(np.from_dlpack(array, copy=False), GRID)
