"""Views, reads, writes and the buffer protocol."""

import copy
import hashlib
import io
import pickle

import numpy as np
import pytest
from numpy import s_
from numpy.testing import assert_array_equal

import mpsx

GRID = np.arange(60, dtype=np.int32).reshape(3, 4, 5)


@pytest.fixture
def grid(device):
    return mpsx.asarray(GRID, device=device, copy=True)


def test_attributes(grid, device):
    assert (grid.shape, grid.strides, grid.ndim) == ((3, 4, 5), (20, 5, 1), 3)
    assert (grid.size, grid.nbytes, len(grid)) == (60, 240, 3)
    assert [row.numpy().item() for row in grid[0, 0]] == [0, 1, 2, 3, 4]
    assert grid[0, 0, 1] and not grid[0, 0, 0]
    for misuse in (lambda: bool(grid), lambda: len(grid[0, 0, 0]), lambda: iter(grid[0, 0, 0])):
        with pytest.raises(mpsx.Error):
            misuse()


@pytest.mark.parametrize(
    "key",
    [
        *(s_[()], s_[...], s_[1], s_[-1, -2, -3], s_[np.int8(1)], s_[::-1], s_[..., ::-2]),
        *(s_[None, 1, ..., None], s_[1:, ..., 2], s_[2:1], s_[9:, 9:], s_[:, -9:9:3]),
        *(s_[:: 2**70], s_[2**70 :: -(2**70)], s_[0, 0, 0, ...], s_[:-9:-1, 3:0:-1], s_[-9::-1]),
    ],
    ids=str,
)
def test_indexing_matches_numpy(grid, key):
    assert_array_equal(grid[key].numpy(), GRID[key], strict=True)
    grid[key].write(-1)
    expected = GRID.copy()
    expected[key] = -1
    assert_array_equal(grid.numpy(), expected)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        *((key, IndexError) for key in (3, -4, 10**5000, (0, 0, 0, 0), (..., ...))),
        *((key, TypeError) for key in ([0.5], True, 1.0, "a", s_[1.5:], np.ones(3, bool))),
        *((key, ValueError) for key in (s_[::0], (None,) * 14)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_bad_indices(grid, key, error):
    with pytest.raises(error) as caught:
        grid[key]
    assert isinstance(caught.value, mpsx.Error)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.T,
        lambda a: a.transpose(1, 0, 2),
        lambda a: a.transpose((-1, 0, 1)),
        lambda a: a.transpose(None),
        lambda a: a.reshape(-1),
        lambda a: a.reshape((6, -1)),
        lambda a: a[::2].reshape(2, 20),
        lambda a: a[0, 0, :1].reshape(()),
        lambda a: a.view(np.int16),
        lambda a: a.T.view("uint32"),
    ],
)
def test_views_match_numpy(grid, view):
    assert_array_equal(view(grid).numpy(), view(GRID), strict=True)


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a.transpose(0, 1),
        lambda a: a.transpose(0, 0, 1),
        lambda a: a.transpose(0, 1, 2**32 + 2),
        lambda a: a.reshape(7),
        lambda a: a.reshape(-1, -1),
        lambda a: a.T.reshape(-1),
        lambda a: a[0, 0].mT,
        lambda a: a.view(mpsx.int64),
        lambda a: a.view(mpsx.uint4)[..., 1:],
    ],
)
def test_impossible_views(grid, view):
    with pytest.raises(mpsx.InvalidValueError):
        view(grid)


def test_matrix_transpose(grid):
    assert_array_equal(grid.mT.numpy(), GRID.swapaxes(1, 2))


def test_write_broadcasts_and_converts(grid):
    grid.write(np.arange(5) + 0.5)
    assert_array_equal(grid.numpy(), np.broadcast_to(np.arange(5), GRID.shape))
    grid[0].write(grid[1, :, ::-1])
    assert grid.numpy()[0, 0].tolist() == [4, 3, 2, 1, 0]
    for bad in (np.ones(4), 2**31, None, "1"):
        with pytest.raises(mpsx.Error):
            grid.write(bad)


def test_write_from_its_own_memory():
    values = np.arange(9, dtype=np.int32).reshape(3, 3)
    mpsx.asarray(values, device="cpu").T.write(values)
    assert_array_equal(values, np.arange(9).reshape(3, 3).T)


def test_snapshots_are_independent(grid):
    snapshots = [grid.numpy(), np.array(grid), copy.copy(grid), copy.deepcopy(grid)]
    grid.write(0)
    for snapshot in snapshots:
        assert_array_equal(np.asarray(snapshot), GRID)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4"])
def test_numpy_shares_or_gets_a_read_only_snapshot(device, dtype):
    array = mpsx.zeros(4, dtype, device=device)
    seen = np.asarray(array)
    shares = device.shares_host_memory and dtype != "int4"
    array.write(3)
    assert seen.tolist() == [3 if shares else 0] * 4
    assert seen.flags.writeable == shares
    assert np.asarray(array, np.float64).tolist() == [3] * 4
    if not shares:
        with pytest.raises(mpsx.SharingError):
            array.numpy(copy=False)


def test_buffer_protocol():
    array = mpsx.asarray(GRID, device="cpu", copy=True)
    view = memoryview(array[::-1, 1])
    assert (view.shape, view.strides, view.format) == ((3, 5), (-80, 4), "i")
    assert view.tolist() == GRID[::-1, 1].tolist()
    assert hashlib.sha256(array).digest() == hashlib.sha256(GRID).digest()
    with pytest.raises(mpsx.SharingError, match="contiguous"):
        hashlib.sha256(array.T)
    assert io.BytesIO(bytes(4)).readinto(array[2, 3]) == 4
    assert array.numpy()[2, 3].tolist() == [0, 56, 57, 58, 59]
    for dtype in ("bfloat16", "uint4"):
        with pytest.raises(mpsx.SharingError, match=dtype):
            memoryview(array.view(dtype))


READS = {
    "numpy": lambda a: a.numpy(),
    "shared numpy": lambda a: a.numpy(copy=not a.device.shares_host_memory),
    "np.array": np.array,
    "np.asarray": np.asarray,
    "np.array of a list": lambda a: np.array([a, a]),
    "np.array of bfloat16": lambda a: np.array(a.view(mpsx.bfloat16)),
    "ufunc": np.negative,
    "buffer or interface": lambda a: getattr(a, "__cuda_array_interface__", None) or memoryview(a),
    "bytes": bytes,
    "tolist": lambda a: a.tolist(),
    "int": lambda a: int(a[0, 0, 0]),
    "comparison": lambda a: a == 0,
    "dlpack": lambda a: a.__dlpack__(),
    "dlpack copy": lambda a: a.__dlpack__(copy=True),
    "dlpack to the host": lambda a: a.__dlpack__(dl_device=(1, 0)),
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": pickle.dumps,
    "pickle out of band": lambda a: pickle.dumps(a, 5, buffer_callback=[].append),
    "asarray as floats": lambda a: mpsx.asarray(a, mpsx.float32),
    "asarray on the cpu": lambda a: mpsx.asarray(a, device="cpu", copy=True),
    "asarray of a list": lambda a: mpsx.asarray([a[0, 0, 0]], device="cpu"),
    "write": lambda a: mpsx.empty(a.shape, device="cpu").write(a),
    "direct call": lambda a: mpsx.Identity()(a),
    "held weight": lambda a: mpsx.Linear(a[0].view(mpsx.float32))(np.ones(5, np.float32)),
    "repacked weight": lambda a: mpsx.Linear(a[0].view(mpsx.float32), repack=True),
    "parameter": lambda a: mpsx.MatrixMultiplication(alpha=a[0, 0, 0]),
    "quantize": mpsx.quantize,
    "dequantize": lambda a: quantized_over(a).dequantize(),
}


def quantized_over(array):
    descriptor = mpsx.AffineQuantizationDescriptor(mpsx.uint8)
    return mpsx.QuantizedArray(descriptor, array.view(mpsx.uint8), [[[1.0]]])


@pytest.mark.parametrize("read", READS)
def test_reading_before_the_commit_raises(grid, device, read):
    with device.command_buffer() as cb:
        result = mpsx.Identity().encode(cb, grid)
        with pytest.raises(mpsx.MisuseError, match="commit"):
            READS[read](result)
    READS[read](result)
    assert_array_equal(result.numpy(), GRID)


def test_saving_before_the_commit_raises_and_writes_no_file(grid, device, tmp_path):
    pytest.importorskip("safetensors")
    with device.command_buffer() as cb:
        result = mpsx.Identity().encode(cb, grid)
        for weights in ({"w": result}, quantized_over(result)):
            with pytest.raises(mpsx.MisuseError, match="commit"):
                mpsx.formats.save(tmp_path / "w.safetensors", weights)
    assert list(tmp_path.iterdir()) == []


def test_numpy_does_not_swallow_a_failed_run(grid, device):
    cb = device.command_buffer()
    result = mpsx.Gather().encode(cb, grid, mpsx.asarray([3], device=device))
    cb.commit()
    with pytest.raises(mpsx.OutOfRangeError):
        np.asarray(result)
    assert np.asarray(result).shape == (1, 4, 5)


def test_repr_shows_values(device):
    place = f"device='{device}')"
    small = mpsx.asarray([[1, 2], [3, 4]], mpsx.uint4, device=device)
    assert repr(small) == f"NDArray([[1, 2],\n         [3, 4]], dtype=uint4, {place}"
    assert (
        repr(mpsx.asarray(1.5, "bfloat16", device=device))
        == f"NDArray(1.5, dtype=bfloat16, {place}"
    )
    long = mpsx.arange(2000, device=device)
    assert repr(long).startswith("NDArray([   0,    1,    2, ..., 1997, 1998, 1999], shape=(2000,)")
    assert "..." in repr(mpsx.broadcast_to(long[7], (2**20, 2**20)))
    cb = device.command_buffer()
    unwritten = mpsx.Identity().encode(cb, long[:3])
    assert repr(unwritten) == f"NDArray(shape=(3,), dtype=int64, {place}"
