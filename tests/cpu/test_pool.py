import os
import sys

import pytest

import mpsx
from tests.rules.support import raises

from .support import error_from, run_with

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's process state")

PRODUCT = """
import os, time
import numpy as np
device = mpsx.device("cpu")
ones = mpsx.asarray(np.ones((300, 300), np.float32), device=device)
def multiply():
    assert (mpsx.MatrixMultiplication()(ones, ones).numpy() == 300).all()
def thread_count():
    return len(os.listdir("/proc/self/task"))
"""


def test_the_environment_sets_the_default():
    assert run_with("print(mpsx.get_num_threads())", MPSX_NUM_THREADS="5") == "5"


@pytest.mark.parametrize("text", ["0", "-1", "two", "2.5", "1025", "9" * 30])
def test_a_bad_default_is_refused(text):
    message = error_from("mpsx.device('cpu')", MPSX_NUM_THREADS=text)
    assert f'MPSX_NUM_THREADS must be a whole number from 1 to 1024, not "{text}"' in message


@pytest.mark.parametrize("count", [0, -1, 1025])
def test_a_bad_count_is_refused_and_changes_nothing(count):
    before = mpsx.get_num_threads()
    with raises(ValueError, str(count)):
        mpsx.set_num_threads(count)
    assert mpsx.get_num_threads() == before


@linux_only
def test_the_default_heeds_affinity():
    code = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    assert run_with(code + "print(mpsx.get_num_threads())") == "1"


@linux_only
def test_workers_follow_the_count_but_never_outnumber_the_cores():
    code = """
before = thread_count()
for count in (1, 1024, 2):
    mpsx.set_num_threads(count)
    multiply()
    time.sleep(0.05)
    print(thread_count() - before + 1)
"""
    cores = len(os.sched_getaffinity(0))
    assert run_with(PRODUCT + code).split() == ["1", str(cores), str(min(cores, 2))]


def test_idle_workers_sleep():
    code = """
multiply()
time.sleep(0.2)
start = time.process_time()
time.sleep(0.3)
print(time.process_time() - start)
multiply()
"""
    assert float(run_with(PRODUCT + code, MPSX_NUM_THREADS="2", OPENBLAS_NUM_THREADS="1")) < 0.01


@linux_only
def test_workers_that_are_moved_stay_free_to_run_anywhere():
    code = """
cores = os.sched_getaffinity(0)
multiply()
for core in [*cores] * 3:
    os.sched_setaffinity(0, [core])
    os.sched_setaffinity(0, cores)
    multiply()
    time.sleep(0.002)
time.sleep(0.1)
print(all(os.sched_getaffinity(int(thread)) == cores for thread in os.listdir("/proc/self/task")))
"""
    assert run_with(PRODUCT + code) == "True"
