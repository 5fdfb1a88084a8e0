"""Input past a limit is refused quickly and clearly."""

import numpy as np
import pytest

import mpsx
from mpsx import nn

from .support import assert_holds, assert_works, full, identity, isolated, matmul, raises

MAX_SIZE = 2**44
MAX_COMMANDS = 2**22


def test_rank(device):
    deepest = full(device, (1,) * 16, 3)
    assert_holds(identity(deepest), 3)
    for deeper in (
        lambda: mpsx.empty((1,) * 17, device=device),
        lambda: mpsx.asarray(np.ones((1,) * 17, np.float32), device=device),
        lambda: deepest[None],
        lambda: deepest.reshape((1,) * 17),
        lambda: mpsx.Gather()(deepest, full(device, (1, 1), 0, "int32")),
    ):
        with raises(ValueError, "16"):
            deeper()


@pytest.mark.parametrize(
    "shape", [(MAX_SIZE + 1,), (MAX_SIZE // 2,), (2**32, 2**32), (2**63 - 1,), (2**63,), (-1,)]
)
def test_size(device, shape):
    for create in (mpsx.empty, mpsx.zeros):
        with raises(ValueError):
            create(shape, device=device)


def test_a_result_past_the_limit(device):
    wide, tall = mpsx.empty((0, 2**40), device=device), mpsx.empty((2**40, 0), device=device)
    one = full(device, (1,), 1)
    with raises(ValueError):
        matmul(tall, wide)
    for size in (MAX_SIZE, 2**63 - 1):
        with raises(ValueError):
            mpsx.Pad([size], [size])(one)


def test_multiplications():
    """Broadcast to all of the batch, each right operand would have 2^64 elements."""

    def ones(*shape):
        stored = np.ones((shape[0],) + (1,) * (len(shape) - 1), np.float32)
        return mpsx.asarray(np.broadcast_to(stored, shape), device="cpu", copy=False)

    q, k, v = ones(2, 2**21, 1, 1, 512), ones(2, 1, 1, 2**33, 512), ones(1, 2**33, 1)
    for kernel, sources in [
        (matmul, (ones(2**21, 1, 1, 2**22), ones(2**21, 2**22, 1))),
        (mpsx.Linear(ones(2**21, 2**22)), (ones(2**21, 1, 2**22),)),
        (nn.Attention(), (q, k, v)),
    ]:
        with raises(ValueError, type(kernel).__name__, "2^56"):
            kernel(*sources)


def test_more_memory_than_there_is(device):
    before = device.allocated_bytes
    with raises(MemoryError):
        mpsx.empty((MAX_SIZE,), mpsx.uint8, device=device)
    tall, wide = mpsx.empty((2**21, 0), device=device), mpsx.empty((0, 2**20), device=device)
    with device.command_buffer() as cb, raises(MemoryError):
        matmul.encode(cb, tall, wide)
    assert device.allocated_bytes <= before
    assert_works(device)


@pytest.mark.parametrize("step", [2**31, 2**62, 2**63 - 1, -(2**63) + 1])
def test_huge_steps_do_not_overflow(device, step):
    values = np.arange(12, dtype=np.float32).reshape(4, 3)
    x = mpsx.asarray(values, device=device)
    assert_holds(mpsx.StridedSlice([step])(x), values[::step])
    assert_holds(identity(x[::step]), values[::step])


def test_sources(device):
    with raises(TypeError, "16"):
        identity(*[full(device, (1,), 1)] * 17)


@pytest.mark.parametrize("count", [0, -1, 1025, 2**40])
def test_threads(count):
    before = mpsx.get_num_threads()
    with raises(ValueError):
        mpsx.set_num_threads(count)
    assert mpsx.get_num_threads() == before


@pytest.mark.slow
@isolated
def test_commands(device):
    x, y, cb = full(device, (1,), 1), full(device, (1,), 0), device.command_buffer()
    for _ in range(MAX_COMMANDS):
        identity.encode(cb, x, out=y)
    with raises(ValueError, str(MAX_COMMANDS)):
        identity.encode(cb, x, out=y)
    assert cb.status == "encoding"
