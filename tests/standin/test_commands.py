"""The stand-in's buffers, queues, encoders, ordering and hooks."""

import ctypes
import mmap
import os
import signal
import threading

import numpy as np
import pytest

from tests.standin import hooks
from tests.standin.frameworks import (
    FLOAT32,
    aborts,
    descriptor,
    function,
    ns_array,
    ns_string,
    passes,
    send,
    wrap,
)

ONES = np.ones(4, np.float32)


def release(item):
    function("objc_release")(ctypes.c_void_p(item))


def pop_pool(gpu):
    function("objc_autoreleasePoolPop")(ctypes.c_void_p(gpu.pool))


def use_after_ending(gpu):
    encoder = gpu.encoder()
    send(encoder, "endEncoding")
    send(encoder, "setBytes:length:atIndex:", b"a", 1, 0)


def fence_too_early(gpu):
    encoder = gpu.encoder()
    send(encoder, "updateFence:", send(gpu.device, "newFence"))
    copy_on(gpu, encoder, gpu.array(ONES), gpu.array(ONES))


@pytest.mark.parametrize(
    ("scenario", "finding"),
    [
        (lambda gpu: (gpu.encoder(), gpu.encoder()), "while another is open"),
        (
            lambda gpu: (gpu.encoder(), gpu.run(gpu.kernel("Identity"), [ONES], (4,))),
            "while another is open",
        ),
        (lambda gpu: (gpu.encoder(), pop_pool(gpu)), "released without endEncoding"),
        (lambda gpu: (gpu.encoder(), gpu.finish()), "committed with an encoder open"),
        (lambda gpu: send(gpu.finish(), "commit"), "committed again"),
        (lambda gpu: send(gpu.finish(), "computeCommandEncoder"), "opened after commit"),
        (use_after_ending, "used after endEncoding"),
        (fence_too_early, "after updateFence:"),
        (lambda gpu: copy_on(gpu, None, gpu.array(ONES), gpu.array(ONES)), "nil was given"),
        (lambda gpu: gpu.buffer(ONES[:0]), "a buffer of length 0"),
        (lambda gpu: (pop_pool(gpu), ns_string("")), "autoreleased with no pool"),
        (lambda gpu: send(gpu.device, "newComandQueue"), "does not answer to newComandQueue"),
        (
            lambda gpu: (hooks.inject("unsupported_device"), gpu.kernel("Identity")),
            "a device that it does not support",
        ),
    ],
)
def test_misuse_aborts(scenario, finding):
    aborts(scenario, finding)


def test_use_in_a_forked_child_aborts():
    def scenario(gpu):
        if (child := os.fork()) == 0:
            release(gpu.queue)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGABRT

    passes(scenario)


def test_only_whole_pages_can_be_wrapped():
    def scenario(gpu):
        assert gpu.wrap_pages(mmap.PAGESIZE, 2 * mmap.PAGESIZE)
        assert not gpu.wrap_pages(offset=64)
        assert not gpu.wrap_pages(length=64)

    passes(scenario)


def test_a_65th_command_buffer_blocks_until_one_finishes():
    def scenario(gpu):
        def ask():
            function("objc_autoreleasePoolPush")()
            send(gpu.queue, "commandBuffer")

        for _ in range(63):
            send(gpu.queue, "commandBuffer")
        asker = threading.Thread(target=ask)
        asker.start()
        asker.join(0.2)
        assert asker.is_alive()
        send(gpu.commands, "commit")
        asker.join()

    passes(scenario)


def test_work_runs_later_on_another_thread():
    def scenario(gpu):
        array, values = gpu.destination((4,))
        gpu.encode(gpu.kernel("Identity"), [ONES], array)
        with hooks.paused():
            send(gpu.commands, "commit")
            assert send(gpu.commands, "status") == 2 and values[0] == 99
        hooks.drain()
        assert send(gpu.commands, "status") == 4 and values[0] == 1
        assert hooks.counter("MPSNDArrayIdentity") == 1

    passes(scenario)


def test_injected_faults_happen_when_due():
    def scenario(gpu):
        hooks.inject("allocation", after=1)
        assert [bool(gpu.wrap_pages()) for _ in range(3)] == [True, False, True]
        array, values = gpu.destination((4,))
        gpu.encode(gpu.kernel("Identity"), [ONES], array)
        hooks.inject("command_buffer", value=8)
        failed = gpu.finish()
        assert send(failed, "status") == 5 and send(send(failed, "error"), "code") == 8
        assert values[0] == 99
        hooks.inject("wrong:MPSNDArrayIdentity")
        assert gpu.run(gpu.kernel("Identity"), [ONES], (4,))[0] != 1
        assert gpu.run(gpu.kernel("Identity"), [ONES], (4,))[0] == 1

    passes(scenario)


def test_objects_are_counted_until_they_are_freed():
    def scenario(gpu):
        before = hooks.counter("live_objects")
        buffer = gpu.buffer(ONES)
        assert (hooks.counter("live_objects"), hooks.counter("live_buffers")) == (before + 1, 1)
        release(buffer)
        assert (hooks.counter("live_objects"), hooks.counter("live_buffers")) == (before, 0)

    passes(scenario)


def copy_on(gpu, encoder, source, destination):
    selector = "encodeToCommandEncoder:commandBuffer:sourceArrays:destinationArray:"
    send(gpu.kernel("Identity"), selector, encoder, gpu.commands, ns_array([source]), destination)


def write_then_read(gpu, ordered_by):
    """Writes host pages through one wrap, and reads them through another."""
    first = gpu.wrap_pages()
    second = first if ordered_by == "one buffer" else gpu.wrap_pages()
    written = wrap(first, descriptor(FLOAT32, (4,)))
    read = wrap(second, descriptor(FLOAT32, (4,)), 16 if ordered_by == "other bytes" else 12)
    fence, link = send(gpu.device, "newFence"), gpu.array(ONES)

    encoder = gpu.encoder()
    copy_on(gpu, encoder, link, written)
    if ordered_by != "one encoder":
        send(encoder, "updateFence:", fence)
        send(encoder, "endEncoding")
        if ordered_by == "a wait":
            gpu.finish()
        if ordered_by == "commit order":
            send(gpu.commands, "commit")
            gpu.commands = send(gpu.queue, "commandBuffer")
        encoder = gpu.encoder()
    if ordered_by == "a fence":
        send(encoder, "waitForFence:", fence)
    copy_on(gpu, encoder, read, link if ordered_by == "a third buffer" else gpu.array(ONES))
    send(encoder, "endEncoding")
    send(gpu.commands, "commit")


@pytest.mark.parametrize(
    "ordered_by",
    ["one buffer", "one encoder", "a fence", "a wait", "a third buffer", "other bytes"],
)
def test_ordered_use_of_the_same_pages_is_fine(ordered_by):
    passes(lambda gpu: (write_then_read(gpu, ordered_by), hooks.drain()))


@pytest.mark.parametrize("ordered_by", ["encoder order", "commit order"])
def test_unordered_use_of_the_same_pages_is_a_finding(ordered_by):
    def scenario(gpu):
        with hooks.paused():
            write_then_read(gpu, ordered_by)
        hooks.drain()

    aborts(scenario, "nothing orders two encoders")
