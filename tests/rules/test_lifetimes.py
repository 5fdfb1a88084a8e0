"""Work keeps its memory alive until it is done, and no longer."""

import gc
import threading
import weakref

import numpy as np
import pytest

import mpsx

from .support import (
    assert_holds,
    counting,
    encode_busy_work,
    full,
    identity,
    isolated,
    matmul,
    poisoned,
    upload,
)


def reuse_freed_memory(device, shape):
    gc.collect(0)
    return [(np.full(shape, np.nan, np.float32), poisoned(device, shape)) for _ in range(8)]


@pytest.fixture
def borrowing(device):
    if not device.shares_host_memory:
        pytest.skip("the device cannot borrow host memory")
    return device


@pytest.mark.parametrize("copy", [None, True])
@pytest.mark.parametrize("ending", ["commit", "compile", "in flight"])
def test_a_dropped_source_keeps_its_values(device, copy, ending):
    cb = device.command_queue().command_buffer()
    if ending == "in flight":
        encode_busy_work(cb, 0.02)
    weight = mpsx.asarray(counting(20, 20), device=device, copy=copy)
    x = mpsx.asarray(counting(20, 20), device=device, copy=copy)
    result = identity.encode(cb, mpsx.Linear(weight).encode(cb, x[::-1]))
    del weight, x
    clutter = reuse_freed_memory(device, (20, 20))
    work = cb.compile() if ending == "compile" else cb
    del cb
    work.commit()
    del work
    clutter += reuse_freed_memory(device, (20, 20))
    assert_holds(result, counting(20, 20)[::-1] @ counting(20, 20).T)


def test_a_program_keeps_the_tables_of_its_kernels(device):
    cb = device.command_buffer()
    pad = mpsx.Pad([0, 0], [1, 0], fill_values=range(100))
    result = pad.encode(cb, full(device, (1, 100), 0))
    program = cb.compile()
    pad.fill_values = [7] * 100
    del pad, cb
    clutter = reuse_freed_memory(device, (100,))
    program.run()
    del clutter
    assert_holds(result[1], np.arange(100))


def test_a_lent_bytearray_cannot_be_resized_until_the_work_is_done(borrowing):
    memory = bytearray(range(16))
    cb = borrowing.command_buffer()
    result = identity.encode(cb, mpsx.asarray(memory, device=borrowing, copy=False))
    with pytest.raises(BufferError):
        memory.extend(bytes(1 << 20))
    cb.commit()
    cb.wait()
    memory.clear()
    assert_holds(result, np.arange(16))


def test_a_program_holds_its_loans_for_as_long_as_it_lives(borrowing):
    values = counting(4)
    alive = weakref.ref(values)
    cb = borrowing.command_buffer()
    identity.encode(cb, mpsx.asarray(values, device=borrowing, copy=False))
    program = cb.compile()
    del values
    program.run()
    assert alive() is not None
    del program
    assert alive() is None


def test_owners_are_released_on_a_python_thread(borrowing):
    released_on = []
    values = counting(4)
    weakref.finalize(values, lambda: released_on.append(threading.get_ident()))
    cb = borrowing.command_buffer()
    encode_busy_work(cb, 0.02)
    identity.encode(cb, mpsx.asarray(values, device=borrowing, copy=False))
    cb.commit()
    del values, cb
    borrowing.synchronize()
    assert released_on == [threading.get_ident()]


@isolated
def test_an_owner_may_use_mpsx_as_it_is_released(device):
    """It would deadlock if owners were released under a lock."""
    results = []

    def use_the_device():
        results.append(identity(upload(device, [3.0])).numpy().item())
        device.synchronize()

    for ending in ("wait", "synchronize", "read", "later commits", "drop", "program"):
        values = counting(4)
        weakref.finalize(values, use_the_device)
        cb = device.command_buffer()
        encode_busy_work(cb, 0.005)
        result = identity.encode(cb, mpsx.asarray(values, device=device))
        del values
        if ending != "drop":
            (cb.compile() if ending == "program" else cb).commit()
        if ending == "wait":
            cb.wait()
        del cb
        if ending == "read":
            result.numpy()
        for _ in range(40 * (ending == "later commits")):
            device.command_buffer().commit()
        device.synchronize()
    assert results == [3.0] * 6


def test_exports_outlive_the_array(borrowing):
    exports = [
        export(upload(borrowing, counting(50))[::-1])
        for export in (memoryview, np.asarray, np.from_dlpack, mpsx.from_dlpack)
    ]
    clutter = reuse_freed_memory(borrowing, (50,))
    for export in exports:
        np.testing.assert_array_equal(export, counting(50)[::-1])
    del clutter


@pytest.mark.parametrize("ending", ["wait", "no wait", "program", "drop", "fault"])
def test_all_memory_comes_back(device, ending):
    gc.collect()
    device.synchronize()
    before = device.allocated_bytes
    cb = device.command_buffer()
    x = full(device, (16, 16), 1)
    matmul.encode(cb, x, x, out=x)
    mpsx.Gather().encode(cb, x, upload(device, [99 if ending == "fault" else 0], "int32"))
    del x
    assert device.allocated_bytes > before
    if ending == "drop":
        del cb
    elif ending == "fault":
        with pytest.raises(IndexError), cb:
            pass
    else:
        (cb.compile() if ending == "program" else cb).commit()
    if ending == "wait":
        cb.wait()
    elif ending != "fault":
        device.synchronize()
    assert device.allocated_bytes == before


LEFT_AT_EXIT = []


@pytest.mark.parametrize("kept", [True, False])
@isolated
def test_exit_with_work_pending(device, kept):
    borrowed = mpsx.asarray(np.ones((300, 300), np.float32), device=device)
    exported = borrowed.__dlpack__() if kept else None
    buffers = [device.command_buffer(), *(device.command_queue().command_buffer() for _ in "ab")]
    for cb in buffers:
        encode_busy_work(cb, 0.2)
        identity.encode(cb, borrowed, out=borrowed[::-1])
    program = buffers[1].compile()
    program.commit()
    buffers[0].commit()
    threading.Thread(target=device.synchronize, daemon=True).start()
    if kept:
        LEFT_AT_EXIT.extend([borrowed, buffers, program, exported])
