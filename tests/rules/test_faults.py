"""What only the run can find is raised once, by whatever waits first, and the device goes on."""

import numpy as np
import pytest

import mpsx
from mpsx import nn

from .support import (
    assert_holds,
    assert_works,
    counting,
    encode_busy_work,
    full,
    identity,
    poisoned,
    raises,
    upload,
)


def encode_fault(cb, out=None, label=None):
    data, indices = upload(cb.device, counting(4, 3)), upload(cb.device, [1, 77], "int32")
    return mpsx.Gather(label=label).encode(cb, data, indices, out=out)


@pytest.fixture(params=[0, 0.02], ids=["small", "long"])
def faulty(request, device):
    """A command buffer that will fault. The CPU runs a small one inside commit()."""
    cb = device.command_buffer()
    if request.param:
        encode_busy_work(cb, request.param)
    yield cb, encode_fault(cb, label="the lookup")
    device.synchronize()
    assert_works(device)


def test_the_wait_raises(faulty):
    cb, _ = faulty
    with raises(IndexError, "Gather", "the lookup", "77", "4"):
        cb.commit()
        cb.wait()
    assert cb.status == "error"


def test_else_synchronize_raises(device, faulty):
    with raises(IndexError, "77"):
        faulty[0].commit()
        device.synchronize()


@pytest.mark.parametrize("read", [mpsx.NDArray.numpy, np.asarray, np.array])
def test_else_a_host_read_raises(faulty, read):
    cb, result = faulty
    with raises(IndexError, "77"):
        cb.commit()
        read(result)


def test_dropping_the_buffer_does_not_lose_the_fault(device):
    cb = device.command_queue().command_buffer()
    encode_fault(cb)
    with raises(IndexError, "77"):
        cb.commit()
        del cb
        # More than a queue keeps in flight, so that the failed work is retired unseen.
        for _ in range(70):
            device.command_buffer().commit()
        device.synchronize()
    device.synchronize()


def test_a_fault_does_not_fail_the_next_buffer(device):
    bad, good = device.command_buffer(), device.command_buffer()
    encode_fault(bad)
    result = identity.encode(good, full(device, (2,), 5))
    bad.commit()
    good.commit()
    good.wait()
    with raises(IndexError):
        bad.wait()
    assert (bad.status, good.status) == ("error", "completed")
    assert_holds(result, 5)


def test_a_program_faults_only_on_the_runs_with_a_bad_index(device):
    values, indices = counting(4, 3), full(device, (1,), 0, "int64")
    cb = device.command_buffer()
    result = mpsx.Gather().encode(cb, upload(device, values), indices)
    program = cb.compile()
    for run in (program.run, program.profile):
        indices.write(4)
        with raises(IndexError, "Gather"):
            run()
        indices.write(2)
        run()
        assert_holds(result, values[2:3])


def test_later_runs_do_not_hide_a_fault(device):
    index, step = full(device, (1,), 4, "int32"), full(device, (1,), -1, "int32")
    cb = device.command_buffer()
    mpsx.Gather().encode(cb, upload(device, counting(4, 3)), index)
    nn.Add().encode(cb, index, step, out=index)
    program = cb.compile()
    with raises(IndexError, "4"):
        for _ in range(3):
            program.commit()
        program.wait()
    program.run()


def test_a_flood_of_faults_does_not_hide_another(device):
    noisy, dropped = device.command_buffer(), device.command_buffer()
    encode_fault(noisy)
    result = encode_fault(dropped, label="the quiet one")
    program = noisy.compile()
    for _ in range(200):
        program.commit()
    dropped.commit()
    del dropped
    with raises(IndexError):
        program.wait()
    with raises(IndexError, "the quiet one"):
        result.numpy()


def gather(cb, table, indices):
    mpsx.Gather().encode(cb, table, indices)


def gather_gradient(cb, table, indices):
    state = mpsx.Gather().result_state(table, indices)
    gradient = full(cb.device, (2, 8), 0)
    mpsx.GatherGradient().encode(
        cb, table, indices, gradient=gradient, state=state, out=table, accumulate=True
    )


def scatter(cb, table, indices):
    nn.Scatter().encode(cb, full(cb.device, (2, 8), 1), indices, out=table)


def embedding(cb, table, indices):
    nn.Embedding(table).encode(cb, indices)


def quantized_embedding(cb, table, indices):
    nn.Embedding(mpsx.quantize(table.numpy(), device=cb.device)).encode(cb, indices)


def attention(cb, table, indices):
    nn.Attention().encode(cb, table[None, :2], table[None], table[None], indices)


INDEXERS = [gather, gather_gradient, scatter, embedding, quantized_embedding, attention]
# Several of these are valid once cut to 32 bits, or read with the other sign.
BAD_INDICES = [
    ("int32", 4),
    ("int32", -5),
    ("int32", -(2**31)),
    ("uint8", 255),
    ("uint32", 2**32 - 1),
    ("int64", 2**32 + 1),
    ("int64", -(2**63)),
    ("uint64", 2**64 - 1),
]


@pytest.mark.parametrize("encode", INDEXERS)
def test_a_bad_index_touches_nothing(device, encode):
    memory = full(device, (12, 8), 1)
    for dtype, index in BAD_INDICES:
        with raises(IndexError, str(index)), device.command_buffer() as cb:
            encode(cb, memory[4:8], upload(device, np.array([0, index], dtype)))
        assert_holds(memory, 1)


@pytest.mark.parametrize("encode", INDEXERS[3:])
def test_where_a_negative_index_is_out_of_range(device, encode):
    with raises(IndexError, "-1"), device.command_buffer() as cb:
        encode(cb, full(device, (4, 8), 1), upload(device, [0, -1], "int32"))


def test_any_index_into_an_empty_axis_is_out_of_range(device):
    with raises(IndexError):
        mpsx.Gather()(mpsx.empty((0, 3), device=device), upload(device, [0], "int32"))


def test_a_bad_index_fetches_zeros_and_later_commands_run(device):
    out = poisoned(device, (2, 3))
    with raises(IndexError), device.command_buffer() as cb:
        copy = identity.encode(cb, encode_fault(cb, out))
    assert_holds(copy, [counting(4, 3)[1], [0, 0, 0]])
