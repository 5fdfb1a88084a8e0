import contextlib
import runpy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpsx

torch = pytest.importorskip("torch")

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
# About a third of a second on a GPU: far longer than anything that the host does meanwhile.
DELAY_CYCLES = 500_000_000


@pytest.fixture
def place(device):
    """Where torch keeps memory that the device can share."""
    if device.kind != "cuda":
        return "cpu"
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return str(device)


@pytest.fixture
def int4_linear(examples):
    return runpy.run_path(str(examples / "torch_linear.py"))["Int4Linear"]


def delayed_stream():
    """A stream that ignores the default one, and is busy for a while."""
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
    return stream


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "int32", "uint8"])
def test_both_ways_without_a_copy(device, place, dtype):
    tensor = torch.arange(12, device=place).reshape(3, 4).to(getattr(torch, dtype)).T[1:]
    legacy = torch.utils.dlpack.to_dlpack(tensor)
    for array in (mpsx.asarray(tensor, device=device, copy=False), mpsx.from_dlpack(legacy)):
        assert (array.dtype, array.strides) == (dtype, (1, 4))
        assert_array_equal(array.numpy().astype(np.float32), GRID.T[1:])
        for exported in (array, array.__dlpack__()):
            back = torch.from_dlpack(exported)
            assert back.data_ptr() == tensor.data_ptr()
            assert back.dtype == tensor.dtype and back.equal(tensor)


def test_a_pending_negation_is_not_dropped(device, place):
    tensor = torch.tensor([1 + 2j], device=place).conj().imag
    with pytest.raises(BufferError, match="resolve_neg"):
        mpsx.asarray(tensor, device=device)
    assert mpsx.asarray(tensor.resolve_neg(), device=device).numpy() == [-2]


def test_a_tensor_outlives_its_array(device, place):
    tensor = torch.from_dlpack(mpsx.asarray(GRID, device=device, copy=True))
    mpsx.zeros(GRID.shape, device=device)
    assert str(tensor.device) == place
    assert_array_equal(tensor.cpu().numpy(), GRID)


def test_tensors_in_a_direct_call(device, place):
    a, out = torch.from_numpy(GRID).to(place), torch.empty(3, 3, device=place)
    assert mpsx.MatrixMultiplication(device=device)(a, a.T, out=out) is out
    assert_array_equal(out.cpu().numpy(), GRID @ GRID.T)
    assert_array_equal(mpsx.asarray(a.double(), "float32", device=device).numpy(), GRID)


def test_a_reversed_view_is_copied(device, place):
    array = mpsx.asarray(GRID, device=device)[::-1]
    assert_array_equal(torch.from_dlpack(array).cpu().numpy(), GRID[::-1])
    assert mpsx.from_dlpack(array.__dlpack__(copy=None)).strides == (-4, 1)
    assert_array_equal(torch.from_dlpack(array, copy=True).cpu().numpy(), GRID[::-1])
    with pytest.raises(BufferError, match="reversed"):
        torch.from_dlpack(array, copy=False)


def test_a_reversed_view_never_reaches_torch_through_the_cuda_interface(gpu, place):
    array = mpsx.asarray(GRID, device=gpu)[::-1]
    with pytest.raises(BufferError, match="reversed"):
        _ = array.__cuda_array_interface__
    with contextlib.suppress(BufferError):  # a torch that does not go on to DLPack
        assert torch.as_tensor(array).tolist() == GRID[::-1].tolist()


def test_a_negative_stride_that_is_never_taken_is_shared():
    row = np.lib.stride_tricks.as_strided(GRID.copy(), (1, 4), (-16, 4))
    tensor = torch.from_dlpack(mpsx.asarray(row, device="cpu"), copy=False)
    assert tensor.data_ptr() == row.ctypes.data


def test_an_array_that_is_yet_to_be_written_is_not_exported(device, place):
    with device.command_buffer() as cb:
        result = mpsx.Identity().encode(cb, mpsx.asarray(GRID, device=device))
        with pytest.raises(mpsx.MisuseError, match="commit"):
            torch.from_dlpack(result)


def test_tensors_compare_and_are_numbers(device, place):
    tensor, array = torch.tensor([1.0, 3.0], device=place), mpsx.asarray([1.0, 2.0], device=device)
    assert (array == tensor).tolist() == [True, False]
    assert mpsx.MatrixMultiplication(alpha=tensor[1]).alpha == 3


def test_a_tensor_that_torch_will_not_export():
    with pytest.raises(mpsx.SharingError, match="detach"):
        mpsx.asarray(torch.ones(2, requires_grad=True), device="cpu")


def test_an_import_follows_the_producers_stream(gpu, place):
    tensor, out = torch.zeros(4, device=place), mpsx.zeros(4, device=gpu)
    identity = mpsx.Identity()
    identity(tensor.fill_(0), out=out)  # loading a kernel may wait for the whole GPU
    stream = delayed_stream()
    with torch.cuda.stream(stream):
        array = mpsx.from_dlpack(tensor.fill_(7))
    cb = gpu.command_buffer()
    identity.encode(cb, array, out=out)
    cb.commit()
    assert not stream.query(), "the host waited"
    assert out.numpy().tolist() == [7] * 4


def test_an_export_orders_the_consumers_stream(gpu, place):
    sevens, out = mpsx.asarray([7.0] * 4, device=gpu), mpsx.zeros(4, device=gpu)
    identity, result = mpsx.Identity(), torch.zeros(4, device=place)
    result.copy_(torch.from_dlpack(identity(out)))
    consumer = torch.cuda.Stream()
    stream = delayed_stream()
    queue = gpu.command_queue(stream.cuda_stream)
    cb = queue.command_buffer()
    identity.encode(cb, sevens, out=out)
    cb.commit()
    with torch.cuda.stream(consumer):
        result.copy_(torch.from_dlpack(out))
        assert not stream.query(), "the host waited"
        assert result.tolist() == [7] * 4


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-2)])
def test_the_int4_module(device, place, int4_linear, dtype, tolerance):
    torch.manual_seed(0)
    options = {"device": place, "dtype": getattr(torch, dtype)}
    dense, x = torch.nn.Linear(96, 40, **options), torch.randn(2, 3, 96, **options)
    module = int4_linear(dense)
    y = torch.nn.Sequential(module, torch.nn.ReLU())(x)
    weight = torch.from_dlpack(module.kernel.weight.dequantize()).double()
    expected = (x.double() @ weight.T + dense.bias.double()).relu()
    assert (y.dtype, y.device) == (x.dtype, x.device)
    assert (y - expected).norm() < tolerance * expected.norm()
    assert (weight - dense.weight).norm() < 0.1 * weight.norm()


def test_the_int4_module_joins_torchs_stream(gpu, place, int4_linear):
    module = int4_linear(torch.nn.Linear(64, 8, device=place))
    x = torch.ones(1, 64, device=place)
    stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        # The first pass loads kernels and allocates, which may wait for the whole GPU.
        expected = (module(x.fill_(2)) + 1).cpu()
        x.fill_(0)
        torch.cuda._sleep(DELAY_CYCLES)
        y = module(x.fill_(2)) + 1
        assert not stream.query(), "the host waited"
        assert y.cpu().equal(expected)
