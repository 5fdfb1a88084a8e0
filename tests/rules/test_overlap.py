"""A destination that overlaps a source gets the result as if the sources had been read first."""

import numpy as np
import pytest

import mpsx
from mpsx import nn

from .support import assert_holds, counting, full, identity, matmul, upload

SIZE = 24


def window(memory, start):
    return memory[start : start + SIZE * SIZE].reshape(SIZE, SIZE)


DESTINATIONS = {
    "the same": lambda memory: window(memory, 8),
    "one later": lambda memory: window(memory, 9),
    "one earlier": lambda memory: window(memory, 7),
    "one in common": lambda memory: window(memory, 8 + SIZE * SIZE - 1),
    "transposed": lambda memory: window(memory, 8).T,
    "reversed": lambda memory: window(memory, 8)[::-1, ::-1],
    "narrower": lambda memory: window(memory.view("float16"), 16),
}


def reversal(device):
    return upload(device, np.arange(SIZE)[::-1], "int32")


def quantized_by(x, out):
    codes = mpsx.pack(counting(SIZE, SIZE).astype(int) % 16, mpsx.uint4, device=x.device)
    return mpsx.AffineInt4Dequantize(mpsx.AffineQuantizationDescriptor("uint4"))(
        codes, x[::-1, :2], out=out
    )


CALLS = {
    "identity": lambda x, out: identity(x, out=out),
    "matmul": lambda x, out: matmul(x, x, out=out),
    "addend": lambda x, out: matmul(*[full(x.device, x.shape, 1)] * 2, x, out=out),
    "broadcast addend": lambda x, out: matmul(*[full(x.device, x.shape, 1)] * 2, x[0], out=out),
    "weight": lambda x, out: mpsx.Linear(x)(full(x.device, x.shape, 1), out=out),
    "bias": lambda x, out: mpsx.Linear(full(x.device, x.shape, 1), x[1])(x.numpy(), out=out),
    "scale": quantized_by,
    "gather": lambda x, out: mpsx.Gather()(x, reversal(x.device), out=out),
    "slice": lambda x, out: mpsx.StridedSlice([-1])(x, out=out),
    "pad": lambda x, out: mpsx.Pad([2, 2], [0, 0], mpsx.EdgeMode.MIRROR)(x[:-2, :-2], out=out),
    "add": lambda x, out: nn.Add()(x, x[0], out=out),
    "norm": lambda x, out: nn.LayerNorm()(x, x[0], x[1], out=out),
    "softmax": lambda x, out: nn.Softmax(0)(x, out=out),
    "rope": lambda x, out: nn.RoPE()(x, reversal(x.device), out=out),
    "embedding": lambda x, out: nn.Embedding(x)(reversal(x.device), out=out),
    "scatter": lambda x, out: nn.Scatter()(x, reversal(x.device), out=out),
    "attention": lambda x, out: nn.Attention(0.01)(x[None], x[None], x[None], out=out[None]),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_overlap_changes_nothing(device, call):
    values = counting(3 * SIZE * SIZE)
    for name, destination in DESTINATIONS.items():
        shared, apart = upload(device, values), upload(device, values)
        call(window(upload(device, values), 8), destination(apart))
        call(window(shared, 8), destination(shared))
        got, expected = destination(shared).numpy(), destination(apart).numpy()
        # A copy of a source may have another layout, and so another order of sums.
        tolerance = 1e-5 if got.dtype == np.float32 else 2e-3
        np.testing.assert_allclose(got, expected, tolerance, tolerance, err_msg=name)


def test_indices_that_lie_in_the_destination(device):
    order = np.roll(np.arange(600, dtype=np.int32), 1)
    indices = upload(device, order)
    assert_holds(mpsx.Gather()(indices, indices, out=indices), order[order])


def test_a_table_whose_last_entries_lie_in_the_destination(device):
    memory = upload(device, np.arange(600), "float32")
    codes = full(device, (585,), 15, mpsx.uint4)
    codes[:8].write(0)
    assert_holds(mpsx.LUTDequantize()(codes, memory[:16], out=memory[15:]), [0] * 8 + [15] * 577)


def test_a_gradient_into_its_own_gradient(device):
    values = counting(8, 8)
    a, b, gradient = (upload(device, values + offset) for offset in range(3))
    with device.command_buffer() as cb:
        _, state = matmul.encode_with_state(cb, a, b)
        mpsx.MatrixMultiplicationPrimaryGradient().encode(
            cb, a, b, gradient=gradient, state=state, out=gradient, accumulate=True
        )
    assert_holds(gradient, (values + 2) + (values + 2) @ (values + 1).T)


def test_a_slice_gradient_is_read_before_the_zeros_are_written(device):
    x = upload(device, counting(8))
    with device.command_buffer() as cb:
        _, state = mpsx.StridedSlice([2]).encode_with_state(cb, x)
        mpsx.StridedSliceGradient().encode(cb, x, gradient=x[4:], state=state, out=x)
    assert_holds(x, np.stack([counting(8)[4:], np.zeros(4)], 1).ravel())


def test_two_loans_of_the_same_memory(device):
    if not device.shares_host_memory:
        pytest.skip("the device cannot borrow host memory")
    values = counting(5000)
    expected = values[:-2].copy()
    first, second, third = (
        mpsx.asarray(values[start : start + 4998], device=device, copy=False) for start in range(3)
    )
    with device.command_buffer() as cb:
        identity.encode(cb, first, out=second)
        identity.encode(cb, second, out=third)
    np.testing.assert_array_equal(values[2:], expected)


def test_each_run_of_a_program_reads_its_sources_first(device):
    values = np.roll(np.eye(7, dtype=np.float32), 1, 0)
    x = upload(device, values)
    cb = device.command_buffer()
    matmul.encode(cb, x, x, out=x)
    program = cb.compile()
    for _ in range(4):
        program.commit()
    assert_holds(x, np.linalg.matrix_power(values, 16))


IN_PLACE = {
    "add": lambda cb, x: nn.Add().encode(cb, x, x, out=x),
    "silu": lambda cb, x: nn.SiLU().encode(cb, x, out=x),
    "rms norm": lambda cb, x: nn.RMSNorm().encode(cb, x, out=x),
    "layer norm": lambda cb, x: nn.LayerNorm().encode(cb, x, out=x),
    "softmax": lambda cb, x: nn.Softmax().encode(cb, x, out=x),
    "rope": lambda cb, x: nn.RoPE().encode(cb, x, full(x.device, (), 1, "int32"), out=x),
    "addend": lambda cb, x: matmul.encode(
        cb, full(x.device, (512, 1), 1), full(x.device, (1, 512), 1), x, out=x
    ),
}


@pytest.mark.parametrize("encode", IN_PLACE.values(), ids=IN_PLACE)
def test_in_place_takes_no_copy(device, encode):
    x = mpsx.zeros((512, 512), device=device)
    before = device.allocated_bytes
    cb = device.command_buffer()
    encode(cb, x)
    program = cb.compile()
    assert device.allocated_bytes - before < x.nbytes // 4, program
