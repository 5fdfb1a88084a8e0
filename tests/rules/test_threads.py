"""Threads may share devices, arrays, kernels and programs."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mpsx
from mpsx import nn

from .support import (
    TIMEOUT,
    assert_holds,
    counting,
    full,
    identity,
    isolated,
    matmul,
    raises,
    upload,
)


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def together(count, function):
    """Calls function(0) to function(count - 1) at once, and returns what they return."""
    start = threading.Barrier(count)

    def call(index):
        start.wait(TIMEOUT)
        return function(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call, range(count), timeout=TIMEOUT))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threading")
def test_importing_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


@isolated
def test_cold_caches(device):
    def multiply(index):
        for step in range(60):
            a, b = counting(1 + step % 7, 5 + index), counting(5 + index, 1 + step)
            assert_holds(matmul(upload(device, a), upload(device, b)), a @ b)

    together(4, multiply)


@pytest.mark.parametrize("own_queues", [False, True])
def test_shared_kernels_and_arrays(device, own_queues):
    weight = mpsx.quantize(counting(40, 64), device=device)
    layer, norm = mpsx.Linear(weight, precision="fast"), nn.RMSNorm()
    inputs = [upload(device, counting(1 + index, 64)) for index in range(8)]

    def forward(queue, x):
        with queue.command_buffer() as cb:
            result = layer.encode(cb, norm.encode(cb, x))
        return result.numpy()

    expected = [forward(device, x) for x in inputs]

    def work(index):
        queue = device.command_queue() if own_queues else device
        for step in range(index, index + 16):
            np.testing.assert_array_equal(forward(queue, inputs[step % 8]), expected[step % 8])

    together(8, work)


def test_one_buffer_takes_each_encode_whole_or_refuses_it(device):
    total, one = full(device, (1,), 0), full(device, (1,), 1)
    cb, add = device.command_buffer(), nn.Add()

    def work(index):
        accepted = 0
        for step in range(60):
            try:
                if (index, step) == (0, 50):
                    cb.commit()
                add.encode(cb, total, one, out=total)
                accepted += 1
            except mpsx.MisuseError:
                pass
        return accepted

    accepted = sum(together(4, work))
    if cb.status == "encoding":
        cb.commit()
    assert_holds(total, accepted)


def test_only_one_thread_commits_and_all_may_wait(device):
    total, one = full(device, (1,), 0), full(device, (1,), 1)
    for _ in range(10):
        cb = device.command_buffer()
        nn.Add().encode(cb, total, one, out=total)

        def commit(index, cb=cb):
            try:
                cb.commit()
            except mpsx.MisuseError:
                return False
            return True

        assert sum(together(4, commit)) == 1
        together(4, lambda index, cb=cb: cb.wait())
    assert_holds(total, 10)


def test_a_shared_program_runs_its_commits_in_turn(device):
    total, cb = full(device, (1,), 0), device.command_buffer()
    identity.encode(cb, nn.Add().encode(cb, total, full(device, (1,), 1)), out=total)
    program = cb.compile()
    actions = [program.run, program.commit, program.run, program.profile]
    together(8, lambda index: [actions[index % 4]() for _ in range(20)])
    assert_holds(total, 160)


def test_an_encode_sees_a_parameter_before_or_after_a_write(device):
    kernel, x = mpsx.MatrixMultiplication(), full(device, (1, 1), 1)

    def work(index):
        seen = set()
        for step in range(40):
            kernel.alpha = 2.0 + step % 2
            seen.add(kernel(x, x).numpy().item())
        return seen

    assert set().union(*together(4, work)) <= {2.0, 3.0}


def test_each_thread_gets_its_own_error(device):
    def work(index):
        a, b = full(device, (1, 101 + index), 1), full(device, (7, 1), 1)
        for _ in range(50):
            with raises(ValueError, str(101 + index)):
                matmul(a, b)

    together(4, work)


def test_the_thread_count_may_change_under_running_work():
    ones, original = full("cpu", (200, 200), 1), mpsx.get_num_threads()

    def work(index):
        for step in range(20):
            if index == 0:
                mpsx.set_num_threads(1 + step % 5)
            assert_holds(matmul(ones, ones), 200)

    try:
        together(3, work)
    finally:
        mpsx.set_num_threads(original)
