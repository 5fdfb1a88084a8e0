"""The caller's own queues, buffers and command buffers, here made by messages to the stand-in."""

import ctypes

import numpy as np
import pytest

import mpsx
from tests.standin.frameworks import FLOAT32, GPU, contents, descriptor, function, send, wrap

from .support import owned, small_integers

PRIVATE_STORAGE = 2 << 4
VALUES = small_integers((4, 4))


class Caller(GPU):
    """Another library in this process, with a queue and an open command buffer."""

    def __init__(self):
        self.pool = function("objc_autoreleasePoolPush")()
        self.device = send(self.own(function("MTLCopyAllDevices")()), "firstObject")
        self.queue = self.own(send(self.device, "newCommandQueue"))
        self.commands = send(self.queue, "commandBuffer")

    def own(self, item):
        """Has the object released when the test ends."""
        return function("objc_autorelease")(ctypes.c_void_p(item))


@pytest.fixture
def caller(standin):
    gpu = Caller()
    yield gpu
    standin.drain()
    function("objc_autoreleasePoolPop")(ctypes.c_void_p(gpu.pool))


def copy_as_caller(caller, source, destination):
    arrays = [wrap(each, descriptor(FLOAT32, VALUES.shape)) for each in (source, destination)]
    caller.encode(caller.own(caller.kernel("Identity")), [caller.own(arrays[0])], arrays[1])
    caller.own(arrays[1])


def squaring(queue, x, out):
    cb = queue.command_buffer()
    mpsx.MatrixMultiplication().encode(cb, x, x, out=out)
    return cb


def shared(caller, metal, values):
    buffer = caller.own(caller.buffer(values))
    return buffer, mpsx.from_metal_buffer(buffer, values.shape, values.dtype, device=metal)


def test_callers_queue_is_retained(metal, standin):
    with standin.native_queue() as native:
        queue = metal.command_queue(native)
    assert queue.native == native
    out = mpsx.empty((4, 4), device=metal)
    squaring(queue, owned(VALUES, metal), out).commit()
    np.testing.assert_array_equal(out.numpy(), VALUES @ VALUES)


def test_callers_buffer_is_retained_and_viewed_in_place(metal, caller, standin):
    before = standin.counter("live_buffers")
    buffer = caller.buffer(VALUES)
    x = mpsx.from_metal_buffer(buffer, (2, 3), "float32", strides=(1, 4), offset=8, device=metal)
    function("objc_release")(ctypes.c_void_p(buffer))
    np.testing.assert_array_equal(x.numpy(), VALUES[:3, 2:].T)
    assert x.metal_buffer == (buffer, 8)
    del x
    assert standin.counter("live_buffers") == before


def test_handle_of_wrapped_host_memory_comes_with_its_offset(metal, caller):
    array = mpsx.asarray(VALUES, device=metal, copy=False)
    handle, offset = array[1:].metal_buffer
    assert send(handle, "contents") + offset == VALUES[1:].ctypes.data


def test_unfit_buffers_are_refused(metal, caller):
    private = caller.own(send(caller.device, "newBufferWithLength:options:", 64, PRIVATE_STORAGE))
    small = caller.own(caller.buffer(VALUES[0]))
    with pytest.raises(BufferError, match="shared storage"):
        mpsx.from_metal_buffer(private, (4,), "float32", device=metal)
    with pytest.raises(BufferError, match="not an MTLBuffer"):
        mpsx.from_metal_buffer(caller.queue, (4,), "float32", device=metal)
    with pytest.raises(mpsx.Error, match="16"):
        mpsx.from_metal_buffer(small, (5,), "float32", device=metal)


def test_unfit_queues_are_refused(metal, caller):
    """An MPSCommandBuffer answers to `commandBuffer`, as a queue does."""
    wrapper = send("MPSCommandBuffer", "commandBufferWithCommandBuffer:", caller.commands)
    for handle in (caller.device, caller.commands, wrapper):
        with pytest.raises(ValueError, match="not an MTLCommandQueue"):
            metal.command_queue(handle)


@pytest.mark.parametrize("same_buffer", [False, True])
def test_work_joins_the_callers_in_order_with_no_host_wait(metal, caller, standin, same_buffer):
    first, last = (caller.own(caller.buffer(each)) for each in (VALUES, 0 * VALUES))
    (before, x), (after, out) = (shared(caller, metal, 0 * VALUES) for _ in range(2))
    program = squaring(metal.command_queue(caller.queue), x, out).compile()
    with standin.paused():
        copy_as_caller(caller, first, before)
        if same_buffer:
            program.encode_into(caller.commands)
        else:
            send(caller.commands, "commit")
            program.commit()
            caller.commands = send(caller.queue, "commandBuffer")
        copy_as_caller(caller, after, last)
    caller.finish()
    np.testing.assert_array_equal(contents(last), (VALUES @ VALUES).ravel())
    program.wait()


@pytest.fixture
def program_and_out(metal, caller):
    out = mpsx.zeros((4, 4), device=metal)
    return squaring(metal.command_queue(caller.queue), owned(VALUES, metal), out).compile(), out


def test_nothing_waits_for_a_buffer_that_is_not_committed(metal, caller, program_and_out):
    program, out = program_and_out
    for _ in range(70):
        program.encode_into(caller.commands)
    with pytest.raises(mpsx.MisuseError, match="commit"):
        program.wait()
    metal.synchronize()
    send(caller.commands, "commit")
    np.testing.assert_array_equal(out.numpy(), VALUES @ VALUES)


def test_run_outlives_its_program_and_sources(metal, caller):
    out = mpsx.zeros((4, 4), device=metal)
    source = mpsx.asarray(VALUES.copy(), device=metal, copy=False)
    squaring(metal.command_queue(caller.queue), source, out).compile().encode_into(caller.commands)
    del source
    caller.finish()
    np.testing.assert_array_equal(out.numpy(), VALUES @ VALUES)


def test_mps_command_buffer_stands_for_its_root(caller, program_and_out):
    program, out = program_and_out
    program.encode_into(
        send("MPSCommandBuffer", "commandBufferWithCommandBuffer:", caller.commands)
    )
    caller.finish()
    np.testing.assert_array_equal(out.numpy(), VALUES @ VALUES)


def test_unfit_command_buffers_are_refused(metal, caller, program_and_out):
    program, _ = program_and_out
    with pytest.raises(ValueError, match="not an MTLCommandBuffer"):
        program.encode_into(caller.queue)
    with pytest.raises(ValueError, match="not of the queue"):
        metal.command_buffer().compile().encode_into(caller.commands)
    with pytest.raises(mpsx.MisuseError, match="already been committed"):
        program.encode_into(caller.finish())


def test_failure_while_encoding_is_raised_by_the_wait(caller, standin, program_and_out):
    program, _ = program_and_out
    standin.inject("new_encoder")
    program.encode_into(caller.commands)
    caller.finish()
    with pytest.raises(mpsx.DeviceError, match="encoder"):
        program.wait()
    program.run()


def test_fault_in_the_callers_buffer_is_raised_by_the_wait(metal, caller):
    cb = metal.command_queue(caller.queue).command_buffer()
    mpsx.Gather().encode(cb, owned(VALUES, metal), owned(np.int32([9]), metal))
    program = cb.compile()
    program.encode_into(caller.commands)
    caller.finish()
    with pytest.raises(IndexError, match="9"):
        program.wait()


def test_long_work_stays_whole_in_the_callers_buffer(metal, caller, standin):
    cb = metal.command_queue(caller.queue).command_buffer()
    total, one = mpsx.zeros((2, 1), device=metal), owned(np.float32([1]), metal)
    for step in range(300):
        mpsx.nn.Add().encode(cb, total[step % 2], one, out=total[step % 2])
    program = cb.compile()
    made = standin.counter("command_buffers")
    program.encode_into(caller.commands)
    assert standin.counter("command_buffers") == made
    caller.finish()
    program.wait()
    np.testing.assert_array_equal(total.numpy(), 150)
