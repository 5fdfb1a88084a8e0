"""The stand-in runs Metal source, and refuses what Metal would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.standin.frameworks import aborts, contents, ns_array, passes, process, send

SUM = """
struct Sizes { uint length; };
constant constexpr uint width = 1024;
kernel void k(constant Sizes &given [[buffer(0)]], device const half *x [[buffer(1)]],
              device float *out [[buffer(3)]], uint row [[threadgroup_position_in_grid]],
              uint3 t [[thread_position_in_threadgroup]],
              ushort lane [[thread_index_in_simdgroup]]) {
    threadgroup float partial[32];
    Sizes sizes = given;
    float4 sum = float4(0.0, float2(0.0h), 0);
    for (uint i = t.x; i < sizes.length; i += width) sum.w += x[row * sizes.length + i];
    float total = simd_sum(sum.w);
    if (lane == 0) partial[t.x / 32] = total;
    BARRIER;
    if (t.x < 32) {
        total = partial[lane];
        for (ushort step = 16; step; step /= 2) total += simd_shuffle_xor(total, step);
        if (lane == 0) out[row] = total;
    }
}
"""
WITH_BARRIER = "#define BARRIER threadgroup_barrier(mem_flags::mem_threadgroup)\n" + SUM
ROWS = (np.arange(2 * 3000) % 7).astype(np.float16).reshape(2, 3000)


def sum_rows(gpu, source=WITH_BARRIER, threads=1024, groups=2, changes=lambda bindings: {}):
    out = gpu.buffer(np.zeros(2, np.float32))
    bindings = {0: np.uint32(3000).tobytes(), 1: (gpu.buffer(ROWS), 0), 3: (out, 0)}
    gpu.dispatch(gpu.compile(source), bindings | changes(bindings), groups, threads)
    gpu.finish()
    return contents(out)


def one_kernel(body, prefix=""):
    parameters = "device float *x [[buffer(0)]], uint t [[thread_position_in_grid]]"
    return f"{prefix} kernel void k({parameters}) {{\n{body}\n}}"


def run_body(gpu, body, prefix="", threads=64):
    x = gpu.buffer(np.zeros(64, np.float32))
    gpu.dispatch(gpu.compile(one_kernel(body, prefix)), {0: (x, 0)}, threads=threads)
    gpu.finish()
    return contents(x)


def test_barriers_and_simd_functions_work():
    passes(lambda gpu: assert_array_equal(sum_rows(gpu), ROWS.sum(1, np.float32)))


def test_a_missing_barrier_gives_a_wrong_answer():
    def scenario(gpu):
        assert np.isnan(sum_rows(gpu, "#define BARRIER\n" + SUM)).any()

    passes(scenario)


@pytest.mark.parametrize(
    ("changes", "finding"),
    [
        (lambda b: {3: (None, 0), 2: b[3]}, "'out' at buffer(3) is missing"),
        (lambda b: {0: b"ab"}, "'given' at buffer(0) is shorter than its type"),
        (lambda b: {3: bytes(8)}, "cannot come from setBytes"),
        (lambda b: {3: (b[3][0], 2)}, "misaligned offset"),
        (lambda b: {3: (b[3][0], 8)}, "not inside the buffer"),
        (lambda b: {3: (b[3][0], 4)}, "wrote 4 bytes outside its buffers"),
        (lambda b: {1: (b[1][0], 2)}, "read 2 bytes outside its buffers"),
        (lambda b: {31: b[1]}, "index 31 is past the last"),
        (lambda b: {0: bytes(4097)}, "setBytes was given 4097 bytes"),
    ],
)
def test_bindings_are_checked(changes, finding):
    aborts(lambda gpu: sum_rows(gpu, changes=changes), finding)


@pytest.mark.parametrize(
    ("grid", "finding"),
    [
        ({"threads": 1056}, "more than 1024 threads"),
        ({"groups": 0}, "a dispatch is empty"),
        ({"groups": 1 << 22}, "overflow 32 bits"),
    ],
)
def test_grids_are_checked(grid, finding):
    aborts(lambda gpu: sum_rows(gpu, **grid), finding)


def test_a_kernel_can_limit_its_threadgroup():
    limit = "[[max_total_threads_per_threadgroup(32)]]"
    aborts(lambda gpu: run_body(gpu, "", limit), "more than 32 threads")


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("if (t == 40) return;\nthreadgroup_barrier(mem_flags::mem_none);", "divergent barrier"),
        ("if (t % 2) x[t] = simd_sum(1.0);\nelse x[t] = simd_max(2.0);", "lanes diverge"),
    ],
)
def test_divergence_is_a_finding(body, finding):
    aborts(lambda gpu: run_body(gpu, body), finding)


@pytest.mark.parametrize(
    ("body", "log"),
    [
        ("x[t] = nonsense;", "program_source:4:8: error: use of undeclared identifier 'nonsense'"),
        ("thread float *p = x;", "cannot initialize a variable of type"),
        ("threadgroup float s[4]; device float *p = s;", "cannot initialize a variable of type"),
        ("float a; float *p = &a;", "program_source:4: error: a pointer or reference must have"),
        ("float a; x = (device float *)&a;", "mismatching address spaces"),
        ("} constexpr int n = 3; void f() {", "must reside in constant address space"),
        ("static int n;", "must reside in constant address space"),
        ("[] {}();", "no lambdas"),
        ("double d = 0;", "poisoned"),
        ("long long n = 0;", "'long long' is not supported"),
        ("x[t] = simd_sum(long(t));", "no 64-bit integers"),
        ("threadgroup float a[8192], b[1]; x[t] = a[t] + b[0];", "Threadgroup memory size"),
    ],
)
def test_what_metal_refuses_gives_an_error_with_the_log(body, log):
    def scenario(gpu):
        error = gpu.compile(one_kernel(body))
        assert log in str(error), error

    passes(scenario)


def test_a_threadgroup_variable_can_be_a_struct():
    body = """threadgroup Pair shared;
              if (t == 63) shared = Pair{2, 3};
              threadgroup_barrier(mem_flags::mem_threadgroup);
              x[t] = shared.a * shared.b;"""
    passes(lambda gpu: assert_array_equal(run_body(gpu, body, "struct Pair { int a, b; };"), 6))


def test_a_buffer_index_serves_one_parameter():
    def scenario(gpu):
        source = "kernel void k(device int *a [[buffer(1)]], device int *b [[buffer(1)]]) {}"
        assert "duplicate case value" in gpu.compile(source)

    passes(scenario)


def test_fast_math_is_a_finding():
    aborts(lambda gpu: gpu.compile(WITH_BARRIER, safe_math=False), "fast math")


def test_shaders_need_ordering_only_for_the_bytes_that_they_touch():
    def add_twice(gpu, second_offset):
        pipeline = gpu.compile(one_kernel("x[t] += 1;"))
        gpu.dispatch(pipeline, {0: (gpu.wrap_pages(), 0)})
        gpu.dispatch(pipeline, {0: (gpu.wrap_pages(), second_offset)})
        gpu.finish()

    passes(lambda gpu: add_twice(gpu, 128))
    aborts(lambda gpu: add_twice(gpu, 124), "nothing orders two encoders")


def test_a_concurrent_encoder_needs_barriers_between_dispatches_that_share_bytes():
    def add_twice(gpu, second_offset, barrier):
        pipeline, x = gpu.compile(one_kernel("x[t] += 1;")), gpu.buffer(np.zeros(64, np.float32))
        encoder = gpu.encoder(concurrent=True)
        gpu.dispatch(pipeline, {0: (x, 0)}, encoder=encoder)
        if barrier:
            send(encoder, "memoryBarrierWithScope:", 1)
        gpu.dispatch(pipeline, {0: (x, second_offset)}, encoder=encoder)
        send(encoder, "endEncoding")
        gpu.finish()
        assert contents(x).sum() == 64

    passes(lambda gpu: add_twice(gpu, 128, barrier=False))
    passes(lambda gpu: add_twice(gpu, 124, barrier=True))
    aborts(lambda gpu: add_twice(gpu, 124, barrier=False), "no barrier orders two dispatches")


def test_dispatches_with_no_barrier_run_in_a_shuffled_order():
    def scenario(gpu):
        # Only a shader on the stand-in can call the C library.
        prefix = 'extern "C" int rand();'
        pipeline = gpu.compile(one_kernel("x[0] = rand();", prefix))
        orders = []
        for concurrent in (False, True):
            x, encoder = gpu.buffer(np.zeros(8, np.float32)), gpu.encoder(concurrent)
            process.srand(1)
            for i in range(8):
                gpu.dispatch(pipeline, {0: (x, 4 * i)}, threads=1, encoder=encoder)
            send(encoder, "endEncoding")
            gpu.finish()
            orders.append(list(contents(x)))
        assert orders[0] != orders[1] and sorted(orders[0]) == sorted(orders[1])

    passes(scenario)


def test_an_mps_kernel_needs_a_serial_encoder():
    def scenario(gpu):
        selector = "encodeToCommandEncoder:commandBuffer:sourceArrays:destinationArray:"
        arrays = ns_array([gpu.array(np.ones(4, np.float32))]), gpu.destination((4,))[0]
        send(gpu.kernel("Identity"), selector, gpu.encoder(concurrent=True), gpu.commands, *arrays)

    aborts(scenario, "must be serial")


def test_written_bytes_may_not_be_reached_through_another_parameter():
    def copy(gpu, offset, qualifier="const"):
        source = f"""kernel void k(device float *x [[buffer(0)]],
                                   {qualifier} device float *y [[buffer(1)]],
                                   uint t [[thread_position_in_grid]]) {{ x[t] = y[t]; }}"""
        x = gpu.buffer(np.arange(64, dtype=np.float32))
        gpu.dispatch(gpu.compile(source), {0: (x, 0), 1: (x, offset)})
        gpu.finish()
        assert_array_equal(contents(x)[:32], contents(x)[32:])

    passes(lambda gpu: copy(gpu, 128))
    aborts(lambda gpu: copy(gpu, 0), "'y' reads bytes that are written through another")
    aborts(lambda gpu: copy(gpu, 128, ""), "may both write the same buffer")
