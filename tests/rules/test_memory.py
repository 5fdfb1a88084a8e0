"""Long runs leave memory flat, and a quantized product never holds its weight as floats."""

import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import mpsx

from .support import IS_SANITIZED, counting, full, identity, isolated, matmul, run_python, upload

MEGABYTE = 2**20
measures_the_process = pytest.mark.skipif(IS_SANITIZED, reason="ASan holds on to freed memory")


@pytest.fixture
def commits(request, device):
    return 100_000 if device.kind == "cpu" or request.config.getoption("--slow") else 2000


def assert_flat(device, step, count):
    """After a warm-up, the process may grow by less than the smallest allocation a step."""

    def run(times):
        for _ in range(times):
            step()
        return psutil.Process().memory_info().rss, device.allocated_bytes

    start = run(count // 5)
    end = run(count)
    assert end[0] - start[0] < max(12 * count, MEGABYTE), (start, end)
    assert end[1] - start[1] < 4 * MEGABYTE, (start, end)


@measures_the_process
@isolated
def test_commits_that_nobody_waits_for(device, commits):
    x, y = full(device, (4, 4), 1), full(device, (4, 4), 0)

    def encode(count):
        cb = device.command_buffer()
        for _ in range(count):
            matmul.encode(cb, x, x, out=y)
        return cb

    assert_flat(device, lambda: encode(10 if device.kind == "cpu" else 1).commit(), commits)
    assert_flat(device, encode(1).compile().commit, commits)


@measures_the_process
@isolated
def test_products_into_new_arrays_on_any_thread(device, commits):
    rows = 784 if device.kind == "cuda" else 8
    a, b = full(device, (rows, 100), 1), full(device, (100, 10), 1)
    assert_flat(device, lambda: matmul(a, b), commits)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_flat, device, lambda: matmul(a, b), commits).result()


@pytest.mark.slow
@measures_the_process
@isolated
def test_a_hundred_thousand_larger_products(device):
    a, b = full(device, (784, 100), 1), full(device, (100, 10), 1)
    assert_flat(device, lambda: matmul(a, b), 100_000)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(assert_flat, device, lambda: matmul(a, b), 100_000).result()


@measures_the_process
@isolated
def test_short_lived_objects(device, commits):
    values, bad_index = counting(4, 4), upload(device, [9], "int32")

    def step():
        x = mpsx.asarray(values, device=device)
        cb = device.command_queue().command_buffer()
        mpsx.Gather(label="lookup").encode_with_state(cb, x.T[::2], bad_index, temporary=True)
        with pytest.raises(ValueError):
            matmul.encode(cb, x, x[1:])
        with pytest.raises(IndexError):
            cb.compile().run()
        x.__dlpack__()

    def on_a_new_thread():
        thread = threading.Thread(target=lambda: matmul(*[upload(device, values)] * 2))
        thread.start()
        thread.join()

    assert_flat(device, step, commits // 10)
    assert_flat(device, on_a_new_thread, commits // 100)


@measures_the_process
@isolated
def test_a_buffer_grows_in_proportion_to_its_commands(device):
    x, y = full(device, (4, 4), 1), full(device, (4, 4), 0)
    cb, sizes = device.command_buffer(), [psutil.Process().memory_info().rss]
    for count in (10_000, 90_000):
        for _ in range(count):
            matmul.encode(cb, x, x, out=y)
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[2] - sizes[0] < min(25 * (sizes[1] - sizes[0]), 100_000 * 1024), sizes


@measures_the_process
@pytest.mark.parametrize("size", [4 * MEGABYTE, MEGABYTE // 4])
def test_freed_results_go_back_to_the_system(size):
    run_python(f"import {__name__} as module; module.drop_chained_results({size})")


def drop_chained_results(size):
    device, kept = mpsx.device("cpu"), []
    before = psutil.Process().memory_info().rss
    for _ in range(2):
        result = full(device, (size // 4,), 1)
        with device.command_buffer() as cb:
            for _ in range(400 * MEGABYTE // size):
                result = identity.encode(cb, result)
        kept.append(result)
    assert psutil.Process().memory_info().rss - before < 100 * MEGABYTE
    assert all((result.numpy() == 1).all() for result in kept)
    assert not mpsx.zeros((size // 4,), device=device).numpy().any()


def test_encode_makes_no_python_objects(device):
    x, y, cb = full(device, (4, 4), 1), full(device, (4, 4), 0), device.command_buffer()
    encode, steps = identity.encode, iter([None] * 1000)
    encode(cb, x, out=y)
    tracemalloc.start()
    try:
        for _ in steps:
            encode(cb, x, out=y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak == 0


def quantized_products(device, size):
    """Encoders for products with a (size, size) weight, in each layout and on each side."""
    codes = mpsx.zeros((size, size), mpsx.uint4, device=device)
    scales = mpsx.zeros((size, size // 32), mpsx.float16, device=device)
    table = mpsx.zeros((16,), device=device)
    affine = mpsx.AffineQuantizationDescriptor(mpsx.uint4)
    product = mpsx.QuantizedMatrixMultiplication
    for rows, dtype in [(1, "float32"), (64, "float32"), (64, "float16"), (256, "bfloat16")]:
        x = mpsx.zeros((rows, size), dtype, device=device)
        yield product(right=affine), (x, codes.T, scales.T)
        yield product(right=affine), (x, codes, scales)
        yield product(left=affine), (codes, x.T, scales)
        yield product(right=mpsx.LUTQuantizationDescriptor(mpsx.uint4)), (x, codes.T, table)


def test_a_quantized_product_allocates_no_dequantized_weight(device):
    size = 16384
    for kernel, sources in quantized_products(device, size):
        before, cb = device.allocated_bytes, device.command_buffer()
        kernel.encode(cb, *sources)
        program = cb.compile()
        assert device.allocated_bytes - before < size * size // 2, (kernel, sources)
        del program


def peak_resident_bytes():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024


@measures_the_process
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_nor_does_the_cpu_take_one_from_the_heap():
    run_python(f"import {__name__} as module; module.measure_quantized_products()")


def measure_quantized_products():
    size = 4096
    mpsx.set_num_threads(2)
    before = peak_resident_bytes()
    for kernel, sources in quantized_products("cpu", size):
        kernel(*sources)
    assert peak_resident_bytes() - before < 2 * size * size
