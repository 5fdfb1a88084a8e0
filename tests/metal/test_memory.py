"""Shared memory, and the objects that the shim makes and lets go of."""

import gc
import mmap

import numpy as np
import pytest

import mpsx

from .support import owned, small_integers


def settled(standin, name):
    gc.collect()
    mpsx.device("metal").synchronize()
    standin.drain()
    return standin.counter(name)


@pytest.mark.parametrize("start", [4, mmap.PAGESIZE - 8])
def test_unaligned_host_memory_is_shared_both_ways(metal, start):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    host = pages[start : start + 72].view(np.float32).reshape(2, 3, 3)
    host[0] = small_integers((3, 3))
    a, out = (mpsx.asarray(each, device=metal, copy=False) for each in host)
    mpsx.MatrixMultiplication()(a, a, out=out)
    np.testing.assert_array_equal(host[1], host[0] @ host[0])
    assert not pages[:start].any() and not pages[start + 72 :].any()


def test_read_only_mapping_is_a_source(metal, tmp_path):
    values = small_integers((5, 5))
    np.save(tmp_path / "weight.npy", values)
    a = mpsx.asarray(np.load(tmp_path / "weight.npy", mmap_mode="r"), device=metal, copy=False)
    np.testing.assert_array_equal(mpsx.MatrixMultiplication()(a, a).numpy(), values @ values)


def test_refused_wrap_raises_or_is_copied(metal, standin):
    values = small_integers(8)
    standin.inject("allocation", count=2)
    with pytest.raises(BufferError, match="would not share"):
        mpsx.asarray(values, device=metal, copy=False)
    np.testing.assert_array_equal(mpsx.asarray(values, device=metal).numpy(), values)


def test_array_past_the_largest_buffer(metal):
    with pytest.raises(MemoryError, match="largest buffer"):
        mpsx.empty(int(metal.details["largest buffer"]) + 1, "uint8", device=metal)


def test_views_share_their_allocations_buffer(metal, standin):
    made = standin.counter("buffers") + standin.counter("wraps")
    x = mpsx.zeros((3, 4, 4), device=metal)
    mpsx.MatrixMultiplication()(x[0], x[1].T, out=x[2])
    assert standin.counter("buffers") + standin.counter("wraps") - made <= 2  # and an overlap copy


def every_kind_of_step(metal):
    x = mpsx.asarray(small_integers((16, 64)), device=metal, copy=False)
    indices = owned(np.int32([3, 1]), metal)
    linear = mpsx.Linear(mpsx.quantize(small_integers((4, 64)), device=metal))
    cb = metal.command_buffer()
    mpsx.MatrixMultiplication().encode(cb, x[:, ::2], x[:, ::2].T)
    linear.encode(cb, x)
    mpsx.Pad((1, 1), (1, 1)).encode(cb, x)
    mpsx.StridedSlice((2, 3)).encode(cb, x)
    rows, state = mpsx.Gather().encode_with_state(cb, x, indices)
    mpsx.GatherGradient().encode(cb, x, indices, gradient=rows, state=state)
    return cb


def run_both_ways(metal):
    with every_kind_of_step(metal):
        pass
    every_kind_of_step(metal).compile().run()


def test_nothing_outlives_its_arrays(metal, standin):
    run_both_ways(metal)  # fills the caches of kernels and pipelines
    before = settled(standin, "live_objects"), metal.allocated_bytes
    for _ in range(3):
        run_both_ways(metal)
    assert (settled(standin, "live_objects"), metal.allocated_bytes) == before


def test_each_buffer_of_a_commit_may_fail(metal, standin):
    run_both_ways(metal)
    before = settled(standin, "live_objects")
    cb = every_kind_of_step(metal)
    for allowed in range(100):
        standin.inject("allocation", after=allowed)
        try:
            cb.commit()
            break
        except MemoryError:
            continue
    cb.wait()
    del cb
    assert allowed > 0 or metal.details["kernels"] == "portable"
    assert settled(standin, "live_objects") == before


def test_caches_are_bounded(metal, standin):
    x, out = owned(small_integers((1200, 2, 2)), metal), mpsx.empty((2, 2), device=metal)

    def live_after(indices):
        with metal.command_buffer() as cb:
            for i in indices:
                mpsx.MatrixMultiplication(alpha=i).encode(cb, x[i], x[i], out=out)
        np.testing.assert_array_equal(out.numpy(), i * x[i].numpy() @ x[i].numpy())
        return settled(standin, "live_objects")

    assert live_after(range(600)) == live_after(range(600, 1200))


def test_the_images_of_many_pads_are_bounded(metal, standin):
    x, out = mpsx.zeros((1, 1, 4), device=metal), mpsx.empty((2048, 2048, 4), device=metal)
    pad = mpsx.Pad((0, 0, 0), (2047, 2047, 0), mpsx.EdgeMode.CLAMP)

    def buffers_made_for(count):
        cb = metal.command_buffer()
        for _ in range(count):
            pad.encode(cb, x, out=out)
        before = standin.counter("buffers")
        cb.compile()
        return standin.counter("buffers") - before

    made = buffers_made_for(4)
    assert made > 0 or metal.details["kernels"] != "apple"
    assert buffers_made_for(6) == made


def test_replay_is_one_encoder_and_few_messages(metal, standin):
    a, out = owned(small_integers((4, 4)), metal), mpsx.empty((4, 4), device=metal)
    cb = metal.command_buffer()
    for _ in range(100):
        mpsx.MatrixMultiplication().encode(cb, a, a, out=out)
    program = cb.compile()
    names = ("messages", "allocations", "encoders")
    before = [standin.counter(name) for name in names]
    program.run()
    messages, allocations, encoders = np.subtract([*map(standin.counter, names)], before)
    assert messages <= 100 * (1 if metal.details["kernels"] == "apple" else 3) + 12
    assert (allocations, encoders) == (2, 1)
