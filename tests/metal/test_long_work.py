"""Long work is split over several command buffers, and behaves as one run."""

import json
import threading

import numpy as np
import pytest

import mpsx

from .support import owned, python

STEPS = 300  # three command buffers


def counting(queue, total, steps=STEPS):
    one, cb = owned(np.float32([1]), total.device), queue.command_buffer()
    for _ in range(steps):
        mpsx.nn.Add().encode(cb, total, one, out=total)
    return cb


@pytest.fixture
def total(metal):
    return mpsx.zeros(1, device=metal)


@pytest.mark.parametrize("compiled", [False, True])
def test_many_commands_take_several_buffers(metal, standin, total, compiled):
    cb = counting(metal, total)
    run = cb.compile() if compiled else cb
    made = standin.counter("command_buffers")
    run.commit()
    run.wait()
    assert standin.counter("command_buffers") - made == 3
    assert total.numpy() == [STEPS]


def test_device_time_covers_every_buffer(metal, standin, total):
    cb = counting(metal, total)
    standin.inject("gpu_seconds", count=3, value=100)
    cb.commit()
    cb.wait()
    assert 300 <= cb.device_time < 360


def test_a_fault_in_the_first_buffer_is_reported_after_the_last(metal, total):
    cb = metal.command_buffer()
    for index in (7, 8):
        mpsx.Gather().encode(cb, owned(np.float32([1]), metal), owned(np.int32([index]), metal))
        for _ in range(STEPS):
            mpsx.nn.Add().encode(cb, total, owned(np.float32([1]), metal), out=total)
    cb.commit()
    with pytest.raises(IndexError, match="7"):
        cb.wait()
    assert total.numpy() == [2 * STEPS]


@pytest.mark.parametrize("buffer", range(3))
def test_a_kill_of_any_buffer_names_its_cause(metal, standin, total, buffer):
    program = counting(metal, total).compile()
    standin.inject("watchdog", after=buffer)
    with pytest.raises(mpsx.DeviceError, match=r"held the GPU too long.*ImpactingInteractivity\)"):
        program.run()
    total.write(np.float32([0]))
    program.run()
    assert total.numpy() == [STEPS]


@pytest.mark.parametrize("fault", ["new_command_buffer", "new_encoder"])
def test_a_failure_after_the_first_commit_is_raised_by_the_wait(metal, standin, total, fault):
    cb = counting(metal, total)
    standin.inject(fault, after=1)
    with standin.paused():
        cb.commit()
    with pytest.raises(mpsx.DeviceError, match="Metal could not make"):
        cb.wait()


@pytest.mark.parametrize(("steps", "runs"), [(70 * 128, 1), (129, 40)])
def test_split_work_leaves_the_caller_room_in_the_queue(metal, standin, total, steps, runs):
    program = counting(metal, total, steps).compile()
    thread = threading.Thread(target=lambda: [program.commit() for _ in range(runs)])
    made = standin.counter("command_buffers")
    with standin.paused():
        thread.start()
        thread.join(0.5)
        assert thread.is_alive()
        assert standin.counter("command_buffers") - made <= 48
    thread.join()
    assert total.numpy() == [steps * runs]


LONG_COMMANDS = """
import json, numpy as np, mpsx
from tests.metal.support import owned, small_integers
from tests.standin import hooks

def buffers(encode):
    results = []
    for device in (mpsx.device("cpu"), mpsx.device("metal")):
        before = hooks.counter("command_buffers")
        with device.command_buffer() as cb:
            out = encode(cb, lambda *shape: owned(small_integers(shape, seed=sum(shape)), device))
        count = hooks.counter("command_buffers") - before
        results.append(out.numpy())
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-5)
    return count

product = mpsx.MatrixMultiplication()
def linear(cb, new):
    x = new(70, 32)
    weight = mpsx.quantize(small_integers((1100, 32)), "int4", device=x.device)
    return mpsx.Linear(weight).encode(cb, x)

print(json.dumps([
    buffers(lambda cb, new: product.encode(cb, new(8, 210).T, new(8, 600), new(210, 600))),
    buffers(lambda cb, new: product.encode(cb, new(3, 1, 40, 8), new(13, 8, 80))),
    buffers(linear),
    buffers(lambda cb, new: mpsx.nn.Softmax().encode(cb, new(101, 2100))),
]))
"""


@pytest.mark.parametrize(("work", "is_split"), [("", False), ("7e5", True)])
def test_one_long_command_is_split(standin, work, is_split):
    child = python("-c", LONG_COMMANDS, MPSX_METAL_BUFFER_WORK=work)
    assert child.returncode == 0, child.stderr
    assert [count > 1 for count in json.loads(child.stdout)] == [is_split] * 4


@pytest.mark.parametrize("work", ["nan", "1 billion"])
def test_a_budget_that_is_no_number_is_refused(metal, work):
    child = python("-c", "import mpsx; mpsx.device('metal')", MPSX_METAL_BUFFER_WORK=work)
    assert f'MPSX_METAL_BUFFER_WORK is "{work}"' in child.stderr
