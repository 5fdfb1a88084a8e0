"""Fork, spawn and Ctrl-C."""

import _thread
import faulthandler
import multiprocessing
import os
import signal
import threading
import time
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest

import mpsx

from .support import (
    assert_holds,
    assert_works,
    counting,
    encode_busy_work,
    full,
    identity,
    isolated,
    matmul,
    raises,
    upload,
)


def in_a_fork(function):
    child = os.fork()
    if child == 0:
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(60)
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with status {status}"


def use_every_cpu_thread():
    ones = full("cpu", (256, 256), 1)
    assert_holds(matmul(ones, ones), 256)


@isolated
def test_fork_after_use(device):
    mpsx.set_num_threads(2)
    use_every_cpu_thread()
    x = upload(device, counting(3, 3))
    cb = device.command_buffer()
    result = matmul.encode(cb, x, x)
    held = [cb.compile(), upload(device, counting(3)), device.command_queue()]
    held[0].run()

    def child():
        use_every_cpu_thread()
        in_a_fork(use_every_cpu_thread)
        for use in (held[0].run, lambda: assert_works(device), lambda: identity(x)):
            if device.kind == "cpu":
                use()
            else:
                with raises(RuntimeError, "spawn"):
                    use()
        held.clear()

    in_a_fork(child)
    result.write(0)
    held[0].run()
    assert_holds(result, counting(3, 3) @ counting(3, 3))
    use_every_cpu_thread()


@isolated
def test_fork_with_work_in_flight(device):
    cb = device.command_buffer()
    encode_busy_work(cb, 0.3)
    source, result = full(device, (4,), 1), full(device, (4,), 0)
    identity.encode(cb, source, out=result)
    cb.commit()

    def child():
        # The parent's work is either done or reported as lost: never a hang, never stale values.
        try:
            values = result.numpy()
        except mpsx.Error:
            pass
        else:
            assert values.tolist() == [1] * 4
        use_every_cpu_thread()

    in_a_fork(child)
    assert_holds(result, 1)


@isolated
def test_fork_after_work_that_nobody_waited_for(device):
    cb, result = device.command_buffer(), full(device, (4,), 0)
    # Watching shared memory shows the work's end without a wait.
    watched = result.numpy(copy=False) if device.kind == "cpu" else None
    encode_busy_work(cb, 0.3)
    identity.encode(cb, full(device, (4,), 1), out=result)
    cb.commit()
    while watched is not None and not watched.all():
        time.sleep(0.01)
    time.sleep(0.5)

    def child():
        if device.kind == "cpu":
            assert_holds(result, 1)
            cb.wait()
            assert cb.status == "completed"
        else:
            with raises(RuntimeError, "spawn"):
                result.numpy()

    in_a_fork(child)


@isolated
def test_fork_while_other_threads_work(device):
    stop = threading.Event()

    def work():
        while not stop.is_set():
            use_every_cpu_thread()
            assert_works(device)

    def child():
        try:
            mpsx.device("cpu").synchronize()
        except mpsx.Error as error:
            assert "fork" in str(error)
        use_every_cpu_thread()

    # First, since a child would inherit the lock of an import that NumPy makes on first use.
    use_every_cpu_thread()
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    for _ in range(20):
        in_a_fork(child)
    assert thread.is_alive()
    stop.set()
    thread.join()


def test_spawn(device):
    x = upload(device, counting(3, 3))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(mpsx.MatrixMultiplication(alpha=2.0), x, x).result(timeout=120)
    assert_holds(result, 2 * counting(3, 3) @ counting(3, 3))


def interrupt_soon():
    time.sleep(0.02)
    os.kill(os.getpid(), signal.SIGINT)


@pytest.mark.parametrize("work", ["buffer", "program"])
@isolated
def test_ctrl_c_ends_each_wait_and_the_work_goes_on(device, work):
    """The signal comes from a Python thread, so this also needs each wait to release the GIL."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cb = device.command_buffer()
    encode_busy_work(cb, 1.5)
    result = identity.encode(cb, full(device, (4,), 1))
    committed = cb.compile() if work == "program" else cb
    committed.commit()
    for wait in (committed.wait, device.synchronize, result.numpy):
        with pytest.raises(KeyboardInterrupt):
            _thread.start_new_thread(interrupt_soon, ())
            wait()
        assert committed.device_time is None
    committed.wait()
    assert_holds(result, 1)


def slow_to_profile(device, result):
    """A program that ends by writing 1. On a shared GPU, busy work is shorter than was asked."""
    for seconds in (0.6 * 4**attempt for attempt in range(6)):
        cb = device.command_buffer()
        encode_busy_work(cb, seconds)
        identity.encode(cb, full(device, (4,), 1), out=result)
        program, start = cb.compile(), time.perf_counter()
        program.profile()
        if time.perf_counter() - start > 0.4:
            return program
    raise AssertionError("no program took long enough to interrupt")


@isolated
def test_ctrl_c_ends_a_profile_before_its_later_commands(device):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    result = full(device, (4,), 0)
    program = slow_to_profile(device, result)
    assert_holds(result, 1)
    identity(full(device, (4,), 0), out=result)
    with pytest.raises(KeyboardInterrupt):
        _thread.start_new_thread(interrupt_soon, ())
        program.profile()
    assert_holds(result, 0)
    assert_works(device)
