"""When work runs, what it sees, and what the host sees of it."""

import copy
import pickle

import numpy as np
import pytest

import mpsx
from mpsx import nn

from .support import (
    assert_holds,
    counting,
    encode_busy_work,
    full,
    identity,
    matmul,
    poisoned,
    raises,
    upload,
)

add = nn.Add()


def test_sources_are_read_at_the_run_and_parameters_at_the_encode(device):
    kernel, x = mpsx.MatrixMultiplication(alpha=2.0), poisoned(device, (2, 2))
    with device.command_buffer() as cb:
        result = kernel.encode(cb, x, x)
        kernel.alpha = 100.0
        x.write(3)
    assert_holds(result, 36)


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("rows", [1, 32])
def test_a_program_reads_sources_and_weights_afresh(device, precision, rows):
    codes, scales = full(device, (32, 128), 0, mpsx.uint4), poisoned(device, (32, 4), "float16")
    weight = mpsx.QuantizedArray(mpsx.AffineQuantizationDescriptor(mpsx.uint4), codes, scales)
    x, bias = poisoned(device, (rows, 128)), poisoned(device, (32,))
    cb = device.command_buffer()
    result = mpsx.Linear(weight, bias, precision=precision).encode(cb, x)
    program = cb.compile()
    for value in (1, 2):
        for array in (codes, scales, x, bias):
            array.write(value)
        program.run()
        np.testing.assert_allclose(result.numpy(), 128 * value**3 + value, rtol=1e-3)


def test_commands_buffers_and_runs_act_in_order(device):
    """Doubling and adding one do not commute, and none of it is waited for."""
    x, one = full(device, (3,), 0, "uint32"), full(device, (3,), 1, "uint32")
    cb = device.command_buffer()
    add.encode(cb, x, x, out=x)
    double, expected = cb.compile(), 0
    for step in range(100):
        cb = device.command_buffer()
        for _ in range(step % 3):
            add.encode(cb, x, one, out=x)
        cb.commit()
        expected += step % 3
        if step % 4 == 0:
            double.commit()
            expected *= 2
    assert_holds(x, expected)


def test_a_command_waits_for_those_that_read_its_destination(device):
    x, zeros = full(device, (96, 96), 1), full(device, (96, 96), 0)
    cb = device.command_buffer()
    results = [matmul.encode(cb, x, x), identity.encode(cb, zeros, out=x), identity.encode(cb, x)]
    cb.compile().run()
    for result, expected in zip(results, (96, 0, 0), strict=True):
        assert_holds(result, expected)


def test_small_work_does_not_overtake_long_work(device):
    x = full(device, (2,), 1)
    long, small = device.command_buffer(), device.command_buffer()
    encode_busy_work(long, 0.03)
    add.encode(long, x, x, out=x)
    result = identity.encode(small, x)
    long.commit()
    small.commit()
    small.wait()
    assert_holds(result, 2)


@pytest.fixture(params=["default queue", "another queue", "program"])
def in_flight(request, device):
    """A source of ones, and its copy, which work that nobody has waited for is yet to make."""
    source, result = full(device, (4,), 1), poisoned(device, (4,))
    cb = (device if request.param == "default queue" else device.command_queue()).command_buffer()
    encode_busy_work(cb, 0.03)
    identity.encode(cb, source, out=result)
    (cb.compile() if request.param == "program" else cb).commit()
    return source, result


def test_numpy_waits(in_flight):
    assert_holds(in_flight[1][::-2], 1)


def test_write_waits_for_readers(in_flight):
    source, result = in_flight
    source.write(7)
    assert_holds(result, 1)


def test_write_waits_for_writers(device, in_flight):
    in_flight[1].write(7)
    device.synchronize()
    assert_holds(in_flight[1], 7)


@pytest.mark.parametrize("export", [memoryview, np.from_dlpack])
def test_host_exports_wait(device, in_flight, export):
    if not device.shares_host_memory:
        pytest.skip("the host cannot see this device's memory")
    assert export(in_flight[1]).tolist() == [1] * 4


def test_a_direct_call_sees_committed_work(in_flight):
    assert_holds(identity(in_flight[1]), 1)


def test_numpy_is_a_snapshot(device):
    x = full(device, (2,), 1)
    snapshot = x.numpy()
    add(x, x, out=x)
    assert snapshot.tolist() == [1, 1]


def test_numpy_refuses_an_array_that_is_yet_to_be_written(device):
    source, memory = full(device, (4,), 1), poisoned(device, (8,))
    with device.command_buffer() as cb:
        identity.encode(cb, source, out=memory[:4])
        for view in (memory, memory[:4], memory[3:5], memory.view("int32")):
            with raises(RuntimeError, "commit"):
                view.numpy()
        assert_holds(source, 1)
    assert_holds(memory[:4], 1)


def test_no_copy_is_made_of_an_array_that_is_yet_to_be_written(device):
    with device.command_buffer() as cb:
        result = identity.encode(cb, full(device, (4,), 1))
        for read in (copy.copy, pickle.dumps, full(device, (4,), 0).write, mpsx.quantize):
            with raises(RuntimeError, "commit"):
                read(result)


def test_every_uncommitted_writer_counts(device):
    source, out = full(device, (4,), 1), poisoned(device, (4,))
    buffers = [device.command_buffer() for _ in range(3)]
    for cb in buffers:
        identity.encode(cb, source, out=out)
    for index in (2, 0, 1):
        with raises(RuntimeError):
            out.numpy()
        buffers[index].commit()
    assert_holds(out, 1)


@pytest.mark.parametrize("owner", ["the caller", "mpsx"])
def test_an_uncommitted_write_is_seen_through_another_import(device, owner):
    memory = full(device, (8,), 7)
    first, second = (mpsx.asarray(Foreign(memory), device=device, copy=False) for _ in range(2))
    out = memory if owner == "mpsx" else first
    with device.command_buffer() as cb:
        identity.encode(cb, full(device, (4,), 1), out=out[:4])
        assert_holds(second[4:], 7)
        with raises(RuntimeError, "uncommitted"):
            second.numpy()
    assert_holds(second[:4], 1)


class Foreign:
    """Another library's array over the same memory."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_work_that_never_runs_writes_nothing_and_blocks_no_read(device):
    source, out = full(device, (4,), 1), full(device, (4,), 7)
    with pytest.raises(ZeroDivisionError), device.command_buffer() as cb:
        identity.encode(cb, source, out=out)
        raise ZeroDivisionError
    assert cb.status == "discarded"
    assert_holds(out, 7)

    identity.encode(device.command_buffer(), source, out=out)
    assert_holds(out, 7)

    cb = device.command_buffer()
    identity.encode(cb, source, out=out)
    program = cb.compile()
    assert_holds(out, 7)
    assert program.device_time is None


@pytest.mark.parametrize("ending", ["commit", "compile"])
def test_a_buffer_ends_once(device, ending):
    x = upload(device, counting(2))
    cb = device.command_buffer()
    with raises(RuntimeError, "commit"):
        cb.wait()
    add.encode(cb, x, x, out=x)
    program = getattr(cb, ending)()
    for misuse in (cb.commit, cb.compile, lambda: add.encode(cb, x, x, out=x)):
        with raises(RuntimeError):
            misuse()
    if program:
        program.run()
    assert_holds(x, 2 * counting(2))


def test_empty_buffers_and_programs_run(device):
    with device.command_buffer() as cb:
        pass
    assert cb.status == "completed"
    program = device.command_buffer().compile()
    with raises(RuntimeError, "commit"):
        program.wait()
    program.run()
    assert program.profile() == []


def test_many_open_buffers_do_not_deadlock(device):
    """A Metal queue blocks when asked for a 65th command buffer."""
    x, one = full(device, (1,), 0), full(device, (1,), 1)
    buffers = [device.command_buffer() for _ in range(130)]
    for cb in buffers:
        add.encode(cb, x, one, out=x)
    for cb in reversed(buffers):
        cb.commit()
    assert_holds(x, 130)
