"""The stand-in's SIMD reductions and matrices, and the GPU family that lacks them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.standin.frameworks import aborts, contents, passes

TYPES = {"float": np.float32, "half": np.float16, "bfloat": ml_dtypes.bfloat16}
VALUES = np.random.default_rng(0).integers(-9, 10, (16, 16))


def kernel(body, scalar="float"):
    return f"""typedef {scalar} T;
kernel void k(device float *out [[buffer(0)]], const device T *x [[buffer(1)]],
              uint t [[thread_position_in_grid]]) {{\n{body}\n}}"""


def run(gpu, body, scalar="float", threads=32):
    out, x = gpu.buffer(np.zeros((16, 16), np.float32)), gpu.buffer(VALUES.astype(TYPES[scalar]))
    gpu.dispatch(gpu.compile(kernel(body, scalar)), {0: (out, 0), 1: (x, 0)}, threads=threads)
    gpu.finish()
    return contents(out).reshape(16, 16)


@pytest.fixture(params=["", "other_matrix_layout"])
def layout(request, monkeypatch):
    monkeypatch.setenv("MPSX_STANDIN_FAULTS", request.param)
    return request.param


def test_reductions_and_shuffles_stay_in_their_simd_group():
    body = """out[t] = simd_sum(x[t]);
              out[64 + t] = simd_max(x[t]);
              out[128 + t] = simd_shuffle(x[t], 31 - t % 32);"""
    x = VALUES.reshape(-1, 32)[:2]
    expected = [x.sum(1).repeat(32), x.max(1).repeat(32), x[:, ::-1].ravel(), np.zeros(64)]
    passes(lambda gpu: assert_array_equal(run(gpu, body, threads=64).reshape(4, 64), expected))


@pytest.mark.parametrize("scalar", TYPES)
def test_matrices_multiply_in_any_layout(layout, scalar):
    body = """threadgroup T staged[64];
              simdgroup_matrix<T, 8, 8> a, b;
              simdgroup_load(a, x, 16, ulong2(3, 5), true);
              simdgroup_store(a, staged);
              simdgroup_barrier(mem_flags::mem_threadgroup);
              simdgroup_load(a, staged);
              simdgroup_load(b, x + 8, 16);
              simdgroup_float8x8 d = make_filled_simdgroup_matrix<float, 8>(1000.0f);
              simdgroup_multiply_accumulate(d, a, b, d);
              simdgroup_store(d, out, 16);
              simdgroup_multiply(d, a, b);
              simdgroup_store(d * simdgroup_float8x8(2.0f), out, 16, ulong2(7, 8), true);"""
    product = VALUES[5:13, 3:11].T @ VALUES[:8, 8:]
    expected = np.zeros((16, 16))
    expected[:8, :8], expected[8:, 7:15] = product + 1000, 2 * product.T
    passes(lambda gpu: assert_array_equal(run(gpu, body, scalar), expected))


def test_lanes_hold_the_elements_that_mlx_expects_unless_told_otherwise(layout):
    body = """simdgroup_float8x8 a;
              a.thread_elements()[0] = t;
              reinterpret_cast<thread float2 &>(a.thread_elements()).y = t + 100;
              simdgroup_store(a, out, 16);"""
    quarter = np.arange(8).reshape(4, 2)
    lanes = np.block([[quarter, quarter + 8], [quarter + 16, quarter + 24]])
    usual = np.stack([lanes, lanes + 100], axis=-1).reshape(8, 8)

    def scenario(gpu):
        stored = run(gpu, body)[:8, :8]
        assert sorted(stored.ravel()) == sorted(usual.ravel())
        assert np.array_equal(stored, usual) == (not layout)

    passes(scenario)


def test_a_matrix_load_is_no_barrier():
    body = """threadgroup float staged[64];
              staged[t] = staged[32 + t] = 1;
              simdgroup_float8x8 a;
              simdgroup_load(a, staged);
              simdgroup_store(a, out);"""
    passes(lambda gpu: assert_array_equal(np.isnan(run(gpu, body)).any(), True))


@pytest.mark.parametrize(
    ("body", "finding"),
    [
        ("if (t < 16) out[t] = simd_sum(1.0);", "mask 0000ffff"),
        ("if (t) simdgroup_barrier(mem_flags::mem_none);", "mask fffffffe"),
        ("simdgroup_float8x8 a; if (t) simdgroup_load(a, x);", "mask fffffffe"),
        ("simdgroup_float8x8 a; if (t) simdgroup_multiply(a, a, a);", "mask fffffffe"),
        ("simdgroup_float8x8 a; simdgroup_load(a, x + t);", "different arguments"),
        ("simdgroup_float8x8 a; simdgroup_store(a, out + 200);", "outside its buffers"),
    ],
)
def test_misuse_is_a_finding(body, finding):
    aborts(lambda gpu: run(gpu, body), finding)


@pytest.mark.parametrize(
    ("family", "body", "log"),
    [
        (7, "float own[64]; simdgroup_float8x8 a; simdgroup_load(a, own);", "standin_loads"),
        (7, "simdgroup_half8x8 a; simdgroup_load(a, x);", "standin_loads"),
        (7, "simdgroup_float8x8 a; simdgroup_store(a, x);", "standin_stores"),
        (7, "simdgroup_matrix<float, 16, 16> a;", "8 by 8"),
        (5, "out[t] = simd_sum(x[t]);", "does not support simd_sum"),
        (5, "simdgroup_float8x8 a;", "does not support simdgroup_float8x8"),
        (5, "out[t] = float(bfloat(x[t]));", "does not support bfloat"),
    ],
)
def test_what_a_gpu_refuses_gives_an_error(monkeypatch, family, body, log):
    monkeypatch.setenv("MPSX_STANDIN_FAMILY", str(family))

    def scenario(gpu):
        error = gpu.compile(kernel(body))
        assert log in str(error), error

    passes(scenario)
