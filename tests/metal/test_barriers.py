"""Commands run side by side, with a barrier only where they conflict. The stand-in aborts on a
barrier that is missing, and on a source that aliases what a kernel writes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpsx

from .support import owned, small_integers

ADD = mpsx.nn.Add()


@pytest.fixture
def barriers(metal, standin):
    """Runs what a function encodes, and counts the barriers."""

    def count(encode):
        spare = mpsx.zeros((2, 4), device=metal)
        before = standin.counter("barriers")
        with metal.command_buffer() as cb:
            for row in range(2):  # a list that is one chain would get a serial encoder
                ADD.encode(cb, spare[row], spare[row], out=spare[row])
            encode(cb)
        return standin.counter("barriers") - before

    return count


@pytest.fixture
def portable(metal):
    if metal.details["kernels"] != "portable":
        pytest.skip("a list with one of Apple's kernels is serial")


@pytest.mark.parametrize("lent_twice", [False, True])
@pytest.mark.parametrize(
    ("source", "out", "expected"),
    [
        pytest.param(np.s_[0:4], np.s_[12:16], 0, id="both read"),
        pytest.param(np.s_[4:8], np.s_[12:16], 0, id="just before"),
        pytest.param(np.s_[12:16], np.s_[4:8], 0, id="just after"),
        pytest.param(np.s_[5:9], np.s_[12:16], 1, id="read after write"),
        pytest.param(np.s_[14:10:-1], np.s_[4:8], 1, id="backwards"),
        pytest.param(np.s_[12:16], np.s_[3:7], 1, id="write after read"),
        pytest.param(np.s_[4:8], np.s_[11:15], 1, id="write after write"),
    ],
)
def test_a_barrier_goes_where_bytes_conflict(metal, barriers, source, out, expected, lent_twice):
    memory = np.arange(16, dtype=np.float32)
    wanted = memory.copy()
    wanted[8:12] = 2 * wanted[:4]
    wanted[out] = 2 * wanted[source]
    x = mpsx.asarray(memory, device=metal, copy=False)
    y = mpsx.asarray(memory, device=metal, copy=False) if lent_twice else x

    def encode(cb):
        ADD.encode(cb, x[:4], x[:4], out=x[8:12])
        ADD.encode(cb, y[source], y[source], out=y[out])

    assert barriers(encode) == expected
    assert_array_equal(memory, wanted)


def test_a_conflict_is_found_past_commands_in_between(metal, barriers):
    x = owned(np.ones((300, 2), np.float32), metal)

    def encode(cb):
        for row in [*range(300), 299, 280, 0]:
            ADD.encode(cb, x[row], x[row], out=x[row])

    assert barriers(encode) < 12
    assert_array_equal(x.numpy()[[0, 1, 280, 299], 0], [4, 2, 4, 4])


@pytest.mark.usefixtures("portable")
@pytest.mark.parametrize("vector", [False, True])
def test_the_last_entry_of_a_table_counts_as_read(metal, barriers, vector):
    table = owned(np.ones((256, 2) if vector else 256, np.float32), metal)
    last = table[255, 1:] if vector else table[255:]
    kernel = mpsx.VectorLUTDequantize(1) if vector else mpsx.LUTDequantize()
    codes, results = owned(np.uint8([[255, 255]]), metal), []

    def encode(cb):
        ADD.encode(cb, last, last, out=last)
        results.append(kernel.encode(cb, codes, table))

    assert barriers(encode) == 1
    assert results[0].numpy()[0, -1] == 2


@pytest.mark.usefixtures("portable")
def test_the_first_fault_is_reported_though_the_arrays_are_apart(metal, barriers):
    data = owned(small_integers((3, 4)), metal)

    def encode(cb):
        for index in range(10, 20):
            mpsx.Gather().encode(cb, data, owned(np.int32([index]), metal))

    with pytest.raises(IndexError, match="10"):
        barriers(encode)


def test_apples_kernels_get_a_serial_encoder(metal, barriers):
    if metal.details["kernels"] != "apple":
        pytest.skip("needs Apple's kernels")
    values = small_integers((4, 4))
    x, out = owned(values, metal), mpsx.empty((4, 4), device=metal)

    def encode(cb):
        ADD.encode(cb, mpsx.MatrixMultiplication().encode(cb, x, x), x, out=out)

    assert barriers(encode) == 0
    assert_array_equal(out.numpy(), values @ values + values)


IN_PLACE = {
    "add": lambda cb, x, out: ADD.encode(cb, x, x, out=out),
    "softmax": lambda cb, x, out: mpsx.nn.Softmax().encode(cb, x, out=out),
    "norm": lambda cb, x, out: mpsx.nn.RMSNorm().encode(cb, x, out=out),
    "addend": lambda cb, x, out: mpsx.MatrixMultiplication().encode(
        cb, *(owned(small_integers(s), x.device) for s in [(2, 3), (3, x.shape[1])]), x, out=out
    ),
}


@pytest.mark.parametrize("length", [5, 13000])
@pytest.mark.parametrize("name", IN_PLACE)
def test_in_place_through_a_second_loan_that_starts_elsewhere(metal, name, length):
    memory = small_integers((2000 // length + 3, length))
    expected = mpsx.empty((2, length), device="cpu")
    with expected.device.command_buffer() as cb:
        IN_PLACE[name](cb, owned(memory[-2:], "cpu"), expected)
    whole, end = (mpsx.asarray(part, device=metal, copy=False) for part in (memory, memory[-2:]))
    with metal.command_buffer() as cb:
        IN_PLACE[name](cb, whole[-2:], end)
    assert_allclose(memory[-2:], expected.numpy(), rtol=1e-5)
