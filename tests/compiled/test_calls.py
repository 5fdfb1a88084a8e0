"""A compiled function gives what the function gives, also where other tracers do not."""

import collections
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import mpsx
from mpsx import nn

assert_equal = np.testing.assert_array_equal


def ramp(device, *shape):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    return values, mpsx.asarray(values, device=device, copy=True)


def counted(function):
    """The compiled function, and a list that gains an item each time that it is traced."""
    traces = []

    def counting(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return mpsx.compile(counting), traces


@mpsx.compile
def doubled(x):
    return x * 2


def test_a_model_of_kernels_and_operators(device):
    random = np.random.default_rng(0)
    up, down, gate, x = (
        mpsx.asarray(random.standard_normal(shape, np.float32), device=device)
        for shape in [(32, 16), (16, 32), (16,), (5, 16)]
    )
    up, down, norm = nn.Linear(up), nn.Linear(down), nn.RMSNorm()

    def block(x):
        return x + down(nn.GELU()(up(norm(x)))) * mpsx.tanh(gate)

    compiled, traces = counted(block)
    for _ in range(6):
        np.testing.assert_allclose(compiled(x).numpy(), block(x).numpy(), rtol=1e-5, atol=1e-5)
    assert len(traces) == 1


def test_results_are_new_and_may_be_passed_back(device):
    step = mpsx.compile(lambda x: mpsx.flip(x) * 2 + 1)
    expected, x = ramp(device, 7)
    kept = []
    for _ in range(12):
        expected, x = expected[::-1] * 2 + 1, step(x)
        kept.append((expected, x))
    for expected, x in kept:
        assert_equal(x.numpy(), expected)


def test_results_that_are_no_new_value_are_copies(device):
    values, x = ramp(device, 4)
    _, outside = ramp(device, 4)

    def function(x):
        y = x + 1
        return x, outside, y, y, y[::2], mpsx.zeros(2, device=device)

    compiled = mpsx.compile(function)
    for _ in range(2):
        results = compiled(x)
        expected = [values, values, values + 1, values + 1, values[::2] + 1, [0, 0]]
        for result, wanted in zip(results, expected, strict=True):
            assert_equal(result.numpy(), wanted)
            result[...] = -1
    assert_equal(x.numpy(), values)
    assert_equal(outside.numpy(), values)


def test_structures_of_arguments_and_results(device):
    Pair = collections.namedtuple("Pair", "low high")
    values, x = ramp(device, 3)

    @mpsx.compile
    def function(pair, *, extras):
        return {"sum": [pair.low + extras["a"][1], None], "pair": Pair(pair.high * 2, 7)}

    result = function(Pair(x, x + 1), extras={"a": ["unused", x]})
    assert list(result) == ["sum", "pair"]
    assert_equal(result["sum"][0].numpy(), values * 2)
    assert_equal(result["pair"].low.numpy(), values * 2 + 2)
    assert (result["sum"][1], result["pair"].high) == (None, 7)


def test_other_libraries_arrays_and_lists(device):
    add = mpsx.compile(lambda a, b: a + b, device=device)
    for shift in range(3):
        result = add(np.float32([1, 2]) + shift, [10.0, shift])
        assert result.device is device
        assert result.tolist() == [11 + shift, 2 + 2 * shift]


def test_a_write_to_a_numpy_argument_is_never_lost(device):
    @mpsx.compile
    def bump(x):
        x += 1

    values = np.zeros(3, np.float32)
    try:
        mpsx.compile(bump, device=device)(values)
    except mpsx.SharingError as error:
        assert "writes to its array 0" in str(error) and device.kind != "cpu"
    else:
        assert_equal(values, 1)


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:4], x[:4]),
        lambda x: (x[1:5], x[:4]),
        lambda x: (x[:4], x[1:5]),
        lambda x: (x[3::-1], x[:4]),
        lambda x: (x[::2], x[1::2]),
    ],
)
def test_arguments_that_overlap_or_have_other_strides(device, views):
    def function(a, b):
        before = b * 2
        a += b
        a *= 3
        return before + b, b * 2

    compiled = mpsx.compile(function)
    compiled(ramp(device, 4)[1], ramp(device, 4)[1])
    values, x = ramp(device, 8)
    for result, expected in zip(compiled(*views(x)), function(*views(values)), strict=True):
        assert_equal(result.numpy(), expected)
    assert_equal(x.numpy(), values)


def test_an_argument_that_is_also_closed_over(device):
    values, state = ramp(device, 4)

    @mpsx.compile
    def function(x):
        state[...] = mpsx.flip(x) + 1
        return x * 2

    function(ramp(device, 4)[1])
    state[...] = values
    assert_equal(function(state).numpy(), (values[::-1] + 1) * 2)


def test_writes_happen_once_in_each_call(device):
    total, x = mpsx.zeros(3, device=device), mpsx.zeros(3, device=device)

    @mpsx.compile
    def function(x):
        x += 1
        total[1:] += x[1:]

    for calls in range(1, 8):
        assert function(x) is None
        assert x.tolist() == [calls] * 3
        assert total.tolist() == [0] + [calls * (calls + 1) // 2] * 2


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("make", ["zeros", "ones", "arange", "listed"])
def test_an_array_made_inside_starts_afresh_in_each_call(device, make, size):
    def made():
        if make == "listed":
            return mpsx.asarray([2.0] * size, device=device)
        return getattr(mpsx, make)(size, dtype="float32", device=device)

    def function(x):
        y = made()
        before = y + 1
        y[1:] += x[1:]
        return y + before

    compiled, x = mpsx.compile(function), ramp(device, size)[1]
    for _ in range(3):
        assert_equal(compiled(x).numpy(), function(x).numpy())


def test_a_closed_over_array_is_read_live(device):
    weight = mpsx.ones((2, 2), device=device)
    linear = nn.Linear(weight)
    function = mpsx.compile(lambda x: linear(x) + weight[0] * 10)
    x = mpsx.ones(2, device=device)
    for value in range(6):
        weight[...] = value
        assert function(x).tolist() == [12 * value] * 2


@pytest.mark.parametrize(
    "take",
    [
        lambda values, device: values[::2],
        lambda values, device: mpsx.asarray(values[::2], "float16", device=device),
        lambda values, device: mpsx.asarray(values, device=device, copy=True)[:2] * 1,
    ],
)
def test_a_closed_over_numpy_array_is_read_live(device, take):
    shift = np.zeros(4, np.float32)
    function, traces = counted(lambda x: x + take(shift, device))
    x = mpsx.ones(2, device=device)
    for value in (0, 0, 1, 1, 1, 2):
        shift[...] = value
        assert function(x).tolist() == [1 + value] * 2
    assert len(traces) <= 3


def test_python_arguments_are_told_apart(device):
    compiled, traces = counted(lambda x, number: (x * number, repr(number)))
    x = mpsx.ones(2, dtype="int32", device=device)
    numbers = [1, 1.0, True, 2, 0.0, -0.0, float("nan"), np.float32(1)]
    for number in numbers * 2:
        result, text = compiled(x, number)
        assert text == repr(number)
        assert result.dtype == (x * number).dtype
        assert_equal(result.numpy(), (x * number).numpy())
    assert len(traces) == len(numbers)


READS = [
    float,
    int,
    bool,
    lambda x: 1 if x > 0 else 2,
    lambda x: x.numpy(),
    lambda x: x.item(),
    lambda x: x.tolist(),
    np.asarray,
    np.from_dlpack,
    pickle.dumps,
]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("what", ["argument", "result", "closed over"])
def test_reading_a_value_says_what_to_write(device, read, what):
    outside = mpsx.ones((), device=device)

    @mpsx.compile
    def function(x):
        read({"argument": x, "result": x + 1, "closed over": outside}[what])
        return x

    with pytest.raises(mpsx.MisuseError, match=r"mpsx\.where"):
        function(mpsx.ones((), device=device))


def test_a_traced_array_can_be_printed(device):
    shown = []
    mpsx.compile(lambda x: shown.append(repr(x + 1)))(ramp(device, 2, 3)[1])
    assert "(2, 3)" in shown[0] and "float32" in shown[0]


@pytest.mark.parametrize(
    "use",
    [
        lambda x: x + 1,
        lambda x: x.numpy(),
        lambda x: x[:1].tolist(),
        lambda x: x.__setitem__(..., 1),
        lambda x: x.write(1),
        lambda x: x.__dlpack__(),
        lambda x: nn.GELU()(x),
        doubled,
        lambda x: mpsx.compile(lambda y: y + x)(mpsx.ones(2, device=x.device)),
    ],
)
def test_an_escaped_array_is_refused(device, use):
    escaped = []
    function = mpsx.compile(lambda x: escaped.extend([x, x + 1]) or x * 2)
    values, x = ramp(device, 2)
    function(x)
    for array in escaped:
        with pytest.raises(mpsx.MisuseError, match="no values outside"):
            use(array)
    assert_equal(function(x).numpy(), values * 2)


def test_a_function_that_raises_writes_nothing_and_may_be_called_again(device):
    failures = [KeyboardInterrupt, ZeroDivisionError]

    @mpsx.compile
    def function(x):
        x += 1
        if failures:
            raise failures.pop()
        return x * 2

    values, x = ramp(device, 3)
    for error in reversed(failures.copy()):
        with pytest.raises(error):
            function(x)
        assert_equal((x + 0).numpy(), values)
    assert_equal(function(x).numpy(), values * 2 + 2)


def test_an_index_out_of_range_is_raised_even_if_unused(device):
    @mpsx.compile
    def function(x, indices):
        mpsx.take(x, indices)
        return x + 1

    values, x = ramp(device, 3)
    for _ in range(5):
        with pytest.raises(IndexError, match="index 9 is out of range for a length of 3"):
            function(x, mpsx.asarray([9], device=device))
        assert_equal(function(x, mpsx.asarray([1], device=device)).numpy(), values + 1)


def test_many_shapes_take_the_memory_of_the_longest(device):
    def function(x):
        return mpsx.sum(nn.Softmax()(mpsx.cumulative_sum(x, axis=1)), axis=0)

    whole = mpsx.ones((300, 256), device=device)

    def bytes_held(lengths):
        gc.collect()
        before = device.allocated_bytes
        compiled = mpsx.compile(function)
        for length in lengths:
            compiled(whole[:length])
        return device.allocated_bytes - before

    assert 0 < bytes_held(range(1, 301)) <= 2 * bytes_held([300])


def test_large_constants_are_not_kept_for_every_shape(device):
    tables = []

    def function(x):
        table = np.ones(1 << 21, np.float32)
        tables.append(weakref.ref(table))
        return x + mpsx.asarray(table, device=device)[0]

    compiled, x = mpsx.compile(function), mpsx.ones(20, device=device)
    before = device.allocated_bytes
    for length in [*range(1, 20), 18, 17]:
        assert compiled(x[:length]).tolist() == [2] * length
    assert len(tables) == 19
    on_host = sum(table().nbytes for table in tables if table() is not None)
    assert on_host + device.allocated_bytes - before < 48 << 20


def test_the_cache_of_traces_is_bounded_and_keeps_the_recent():
    compiled, traces = counted(lambda x, number: x + number)
    x = mpsx.ones(1, device="cpu")
    for number in range(1, 400):
        compiled(x, number)
        compiled(x, 0)
    assert len(traces) == 400
    compiled(x, 1)
    assert len(traces) == 401


def test_threads_call_at_once(device):
    function = mpsx.compile(lambda x: mpsx.cumulative_sum(x * 2) + mpsx.sum(x))
    wrong = []

    def work(number):
        for turn in range(30):
            values = np.full(50 + turn % 3, number, np.float32)
            result = function(mpsx.asarray(values, device=device)).numpy()
            wrong.append(not np.array_equal(result, np.cumsum(values * 2) + values.sum()))

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 120


def test_another_thread_works_while_one_traces(device):
    values, x = ramp(device, 3)
    seen = []

    @mpsx.compile
    def function(y):
        thread = threading.Thread(target=lambda: seen.append((doubled(x) + 1).numpy()))
        thread.start()
        thread.join()
        return y - 1

    assert_equal(function(x).numpy(), values - 1)
    assert_equal(seen, [values * 2 + 1])


def test_one_compiled_function_calls_another(device):
    values, x = ramp(device, 3)
    same = mpsx.compile(lambda x: x)

    @mpsx.compile
    def outer(x):
        copy = same(x)
        copy += 1
        return doubled(doubled(x)) + copy

    assert_equal(outer(x).numpy(), values * 5 + 1)
    assert_equal(x.numpy(), values)


def test_a_command_buffer_inside_is_recorded(device):
    @mpsx.compile
    def function(x):
        with device.command_buffer() as cb:
            y = nn.ReLU().encode(cb, x - 1)
        return y * 2

    for shift in range(2):
        values, x = ramp(device, 3)
        assert_equal(function(x + shift).numpy(), np.maximum(values + shift - 1, 0) * 2)


def test_encodes_chain_and_replay_in_a_program(device):
    values, x = ramp(device, 2, 3)
    both = mpsx.compile(lambda x: {"next": x + 1, "total": mpsx.sum(x)})
    total = mpsx.zeros((), device=device)
    cb = device.command_buffer()
    out = {"next": x, "total": total}
    assert both.encode(cb, doubled.encode(cb, x), out=out) is out
    program = cb.compile()
    assert "2 commands" in repr(program)
    for _ in range(3):
        program.run()
        assert total.item() == values.sum() * 2
        values = values * 2 + 1
        assert_equal(x.numpy(), values)


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.T, lambda x: x[::-1]])
def test_out_may_be_an_argument(device, view):
    values, x = ramp(device, 3, 3)
    with device.command_buffer() as cb:
        mpsx.compile(lambda x: x @ x + x.T).encode(cb, x, out=view(x))
    assert_equal(view(x).numpy(), values @ values + values.T)


def test_a_call_follows_committed_work(device):
    values, x = ramp(device, 3)
    cb = device.command_buffer()
    y = doubled.encode(cb, x)
    with pytest.raises(mpsx.MisuseError, match="uncommitted"):
        doubled(y)
    cb.commit()
    assert_equal(doubled(y).numpy(), values * 4)


def test_methods_have_each_their_own_trace(device):
    class Scale:
        def __init__(self, factor):
            self.factor = mpsx.asarray([factor], device=device)

        @mpsx.compile
        def apply(self, x):
            return x * self.factor

    x = mpsx.ones(1, device=device)
    assert [Scale(factor).apply(x).item() for factor in (2.0, 3.0, 4.0)] == [2, 3, 4]


def test_traces_do_not_outlive_their_model(device):
    class Model:
        def __init__(self):
            self.weight = mpsx.ones(1 << 18, device=device)

        @mpsx.compile
        def apply(self, x):
            return x + self.weight[0]

    x = mpsx.ones(3, device=device)
    gc.collect()
    before = device.allocated_bytes
    models = [Model(), Model()]
    assert [model.apply(x[:length]).size for model in models for length in (2, 3)] == [2, 3] * 2
    assert device.allocated_bytes >= before + (2 << 20)
    models.clear()
    assert device.allocated_bytes == before


def test_a_kernel_whose_parameters_change_is_traced_again(device):
    product = mpsx.MatrixMultiplication()
    function, traces = counted(lambda x: product(x, x))
    x = mpsx.ones((1, 1), device=device)
    for alpha in (1, 2, 3):
        product.alpha = alpha
        assert [function(x).item(), function(x).item()] == [alpha] * 2
    assert len(traces) == 3


def test_empty_arrays_and_no_arrays(device):
    assert doubled(mpsx.zeros((0, 3), device=device)).shape == (0, 3)
    assert mpsx.compile(mpsx.sum)(mpsx.zeros(0, device=device)).item() == 0
    assert mpsx.compile(lambda n: mpsx.arange(n, device=device) * 2)(3).tolist() == [0, 2, 4]


def test_pickling():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(mpsx.compile(mpsx.negative)))([1.0]).tolist() == [-1]


def test_bad_input(device):
    _, x = ramp(device, 3)
    cb = device.command_buffer()
    nested = []
    nested.append(nested)
    cases = [
        (lambda: mpsx.compile(3), "a function"),
        (lambda: doubled({1}), "hashable value.*not set"),
        (lambda: doubled(nested), "nested past the limit"),
        (lambda: mpsx.compile(lambda x: object())(x), "must return NDArrays"),
        (lambda: mpsx.compile(lambda items: items.pop())([x, x]), "changed a list or dict"),
        (lambda: doubled.encode(None, x), "a CommandBuffer"),
        (lambda: doubled.encode(cb, np.ones(3, np.float32)), "NDArray"),
        (lambda: doubled.encode(cb, x, out=x[:2]), r"\(3,\)"),
        (lambda: doubled.encode(cb, x, out=[x]), "structure"),
        (lambda: mpsx.compile(lambda x: x.__iadd__(1))(mpsx.broadcast_to(x[0], (3,))), "broadcast"),
        (lambda: mpsx.compile(lambda x: device.command_buffer().compile())(x), "Program"),
        (lambda: mpsx.compile(lambda x: doubled.encode(cb, x))(x), "only call another"),
    ]
    for case, message in cases:
        with pytest.raises(mpsx.Error, match=message):
            case()
    assert "0 commands" in repr(cb.compile())
