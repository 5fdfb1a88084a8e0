"""Command buffers: their order, their number, and how they fail."""

import threading

import numpy as np
import pytest

import mpsx

from .support import assert_route, owned, profiled, small_integers

OUT_OF_MEMORY = 8  # MTLCommandBufferError


def counter_step(metal):
    """Gives an array, and a function that encodes adding 1 to it."""
    one, total = owned(np.eye(2, dtype=np.float32), metal), mpsx.zeros((2, 2), device=metal)

    def step(cb):
        more = mpsx.MatrixMultiplication().encode(cb, one, one, total)
        mpsx.Identity().encode(cb, more, out=total)

    return total, step


def test_uncommitted_buffers_take_no_place_in_the_queue(metal):
    total, step = counter_step(metal)
    buffers = [metal.command_buffer() for _ in range(200)]
    for cb in buffers:
        step(cb)
    for cb in reversed(buffers):
        cb.commit()
    assert total.numpy()[0, 0] == 200


def test_commits_behind_a_stalled_gpu_wait_and_then_go_on(metal, standin):
    total, step = counter_step(metal)
    cb = metal.command_buffer()
    step(cb)
    program = cb.compile()
    thread = threading.Thread(target=lambda: [program.commit() for _ in range(100)])
    made = standin.counter("command_buffers")
    with standin.paused():
        thread.start()
        thread.join(0.3)
        assert thread.is_alive()
        assert standin.counter("command_buffers") - made < 64
    thread.join()
    assert total.numpy()[0, 0] == 100


def test_device_time_comes_from_the_gpu(metal):
    _, step = counter_step(metal)
    with metal.command_buffer() as cb:
        step(cb)
    assert 0 < cb.device_time < 60


@pytest.mark.parametrize("one_buffer", [True, False])
def test_overlapping_wraps_are_ordered(metal, one_buffer):
    """Each step reads through a new wrap what the last wrote, and Pad has encoders of its own."""
    memory = np.zeros((13, 4, 4, 4), np.float32)
    memory[0] = small_integers((4, 4, 4))
    kernels = [mpsx.Identity(), mpsx.Pad((1, 0, 0), (0, 0, 0), mpsx.EdgeMode.CLAMP)]
    expected = memory[0].copy()
    cb = metal.command_buffer()
    for i in range(12):
        source = mpsx.asarray(memory[i, i % 2 :], device=metal, copy=False)
        kernels[i % 2].encode(cb, source, out=mpsx.asarray(memory[i + 1], device=metal, copy=False))
        expected[0] = expected[i % 2]
        if not one_buffer:
            cb.commit()
            cb = metal.command_buffer()
    cb.commit()
    cb.wait()
    np.testing.assert_array_equal(memory[12], expected)


def test_queued_buffers_are_ordered_across_wraps(metal, standin):
    array = mpsx.zeros((4, 4), device=metal)
    alias = mpsx.asarray(array.numpy(copy=False), device=metal, copy=False)
    values, out = owned(small_integers((4, 4)), metal), mpsx.zeros((4, 4), device=metal)
    with standin.paused():
        for source, destination in [(values, array), (alias, out)]:
            cb = metal.command_buffer()
            mpsx.Identity().encode(cb, source, out=destination)
            cb.commit()
    np.testing.assert_array_equal(out.numpy(), values.numpy())


def test_each_launch_of_a_program_has_its_own_fault(metal):
    data, indices = owned(small_integers((3, 4)), metal), owned(np.int32([7]), metal)
    cb = metal.command_buffer()
    out = mpsx.Gather().encode(cb, data, indices)
    program = cb.compile()
    with pytest.raises(IndexError, match="7"):
        program.run()
    indices.write(np.int32([2]))
    program.run()
    np.testing.assert_array_equal(out.numpy(), data.numpy()[2:])


@pytest.mark.parametrize(("code", "error"), [(1, mpsx.DeviceError), (OUT_OF_MEMORY, MemoryError)])
def test_failure_in_flight_is_raised_by_its_own_wait(metal, standin, code, error):
    total, step = counter_step(metal)
    buffers = [metal.command_buffer() for _ in range(3)]
    standin.inject("command_buffer", after=1, value=code)
    for cb in buffers:
        step(cb)
        cb.commit()
    buffers[0].wait()
    buffers[2].wait()
    with pytest.raises(error, match="Metal command buffer failed"):
        buffers[1].wait()
    assert total.numpy()[0, 0] == 2


@pytest.mark.parametrize("fault", ["new_command_buffer", "new_encoder", "exception"])
def test_commit_that_metal_refuses_may_be_tried_again(metal, standin, fault):
    if fault == "exception" and metal.details["kernels"] != "apple":
        pytest.skip("only MPS throws")
    total, step = counter_step(metal)
    cb = metal.command_buffer()
    step(cb)
    standin.inject(fault, count=70)  # more than a queue has places
    for _ in range(70):
        with pytest.raises(mpsx.DeviceError, match="Metal"):
            cb.commit()
    cb.commit()
    assert total.numpy()[0, 0] == 1


@pytest.mark.parametrize("fault", ["new_queue", "new_fence"])
def test_queue_that_metal_refuses(metal, standin, fault):
    standin.inject(fault)
    with pytest.raises(mpsx.DeviceError, match="command queue"):
        metal.command_queue()


def test_gradient_with_no_state_is_portable(metal, standin):
    x, gradient = owned(small_integers(4), metal), owned(np.float32([5, 6]), metal)
    with metal.command_buffer() as cb:
        _, state = mpsx.StridedSlice((2,)).encode_with_state(cb, x)
    standin.inject("new_state")
    out = owned(np.ones(4, np.float32), metal)
    names = profiled(mpsx.StridedSliceGradient(), x, out=out, gradient=gradient, state=state)
    np.testing.assert_array_equal(out.numpy(), [5, 0, 6, 0])
    assert_route(metal, names, None)


def test_threads_share_kernels_and_wrappers(metal):
    values = small_integers((8, 8))
    a, results = owned(values, metal), []

    def work():
        queue = metal.command_queue()
        for _ in range(20):
            with queue.command_buffer() as cb:
                out = mpsx.MatrixMultiplication().encode(cb, a, a)
            results.append(out.numpy())

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_array_equal(results, [values @ values] * 80)


def custom(source, **keywords):
    return mpsx.CustomKernel("fill", metal=source, device="metal", **keywords)


FILL = """kernel void fill(const device float *x [[buffer(0)]], device float *out [[buffer(1)]],
                           uint i [[thread_position_in_grid]]) { if (i < 4) out[i] = 7; }"""


def test_custom_kernel_takes_an_empty_source(metal):
    out = custom(FILL)(mpsx.empty(0, device=metal), out=mpsx.zeros(4, device=metal))
    np.testing.assert_array_equal(out.numpy(), [7] * 4)


@pytest.mark.parametrize(
    ("source", "message"),
    [(FILL.replace("7", "seven"), "seven"), (FILL.replace("fill", "other"), "no kernel function")],
)
def test_custom_kernel_that_does_not_compile(metal, source, message):
    with pytest.raises(mpsx.CompileError, match=message):
        custom(source)(mpsx.zeros(4, device=metal))


def test_threadgroup_past_the_pipelines_limit_is_refused(metal, standin):
    standin.inject("thread_limit", value=128)
    with pytest.raises(ValueError, match=r"256.*128"):
        custom(FILL)(mpsx.zeros(4, device=metal))


def test_grid_past_32_bits_is_refused(metal):
    with pytest.raises(ValueError, match="4294967296 threads wide"):
        custom(FILL, grid=2**32)(mpsx.zeros(4, device=metal))
