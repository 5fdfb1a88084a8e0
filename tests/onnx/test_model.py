"""Calling, encoding, converting and pickling a model."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import mpsx
from mpsx.onnx import TensorInfo, backend, load

from .support import assert_close, build, check, floats, reference

X, SHIFT = floats(3, 64), np.array([1, 2, 3])
WEIGHT = floats(64, 96) / 8


def small():
    return build(
        """(float[batch, 64] x, int64[batch] shift) => (float[batch, 96] y, int64[batch] twice) {
            [project] product = MatMul(x, w)
            y = Tanh(product)
            twice = Add(shift, shift)
        }""",
        w=WEIGHT,
    )


def test_inputs_by_position_or_name(device):
    model, expected = load(small(), device=device), reference(small(), X, SHIFT)
    for results in (model(X, SHIFT), model(shift=SHIFT, x=X), model(X.tolist(), shift=[1, 2, 3])):
        assert list(results) == ["y", "twice"]
        assert results["y"].device is model.device is device
        assert_close(results, expected)
    assert model.inputs[0] == TensorInfo("x", mpsx.float32, ("batch", 64))
    assert model.outputs[1] == TensorInfo("twice", mpsx.int64, ("batch",))


def test_any_batch(device):
    model = load(small(), device=device)
    for batch in (1, 0, 5, 1):
        inputs = floats(batch, 64), np.arange(batch)
        assert_close(model(*inputs), reference(small(), *inputs))


@pytest.mark.parametrize(
    ("inputs", "named", "error", "message"),
    [
        ([X], {}, TypeError, r"inputs are \['x', 'shift'\], but 'shift' is missing"),
        ([X], {"shfit": SHIFT}, TypeError, "no input 'shfit', and 'shift' is missing"),
        ([X, SHIFT], {"x": X}, TypeError, "'x' is given twice"),
        ([X, SHIFT, X], {}, TypeError, "3 are given"),
        ([X.astype(float), SHIFT], {}, TypeError, "'x' must be float32, not float64"),
        ([X, SHIFT.astype("int32")], {}, TypeError, "'shift' must be int64, not int32"),
        ([X, [0.5, 1, 2]], {}, TypeError, "'shift' must be an array of int64: it holds floats"),
        ([X, None], {}, TypeError, "'shift' must be an array of int64"),
        ([X.T, SHIFT], {}, ValueError, r"'x' must have the shape \('batch', 64\), not \(64, 3\)"),
        ([X[0], SHIFT], {}, ValueError, r"'x' must have the shape \('batch', 64\), not \(64,\)"),
    ],
)
def test_a_wrong_input_is_named(inputs, named, error, message):
    model = load(small(), device="cpu")
    with pytest.raises(error, match=message) as caught:
        model(*inputs, **named)
    assert isinstance(caught.value, mpsx.Error)
    assert_close(model(X, SHIFT), reference(small(), X, SHIFT))


def test_a_failing_node_is_named():
    text = "(float[A] a, float[B] b) => (float[C] y) { [join] y = Add(a, b) }"
    with pytest.raises(mpsx.InvalidValueError, match=r"Add node 'join': .*\(2,\).*\(3,\)"):
        load(build(text), device="cpu")(floats(2), floats(3))


def test_an_index_out_of_range_raises(device):
    proto = build("(int64[N] i) => (float[N, 96] y) { y = Gather(w, i) }", w=WEIGHT)
    model = load(proto, device=device)
    with pytest.raises(mpsx.OutOfRangeError):
        model([3, 64])
    assert_close(model([3, -1]), [WEIGHT[[3, -1]]])


def test_results_are_new_arrays(device):
    text = """(float[3, 64] x) => (float[3, 64] a, float[3, 64] b, float[64, 96] c, int64[2] s) {
        a = Identity(x) b = Identity(x) c = Identity(w) s = Shape(x)
    }"""
    model, x = load(build(text, w=WEIGHT), device=device), mpsx.asarray(X.copy(), device=device)
    for name in "abcs":
        results = model(x)
        assert_close(results, [X, X, WEIGHT, np.array(X.shape)])
        results[name].write(0)
        assert name == "b" or results["b"].tolist() == X.tolist()
    assert_close(model(x), [X, X, WEIGHT, np.array(X.shape)])


def test_a_model_without_inputs(device):
    result = check(build("() => (float[64, 96] y) { y = Neg(w) }", w=WEIGHT), device)()
    assert result["y"].device is device


def test_encode_is_part_of_a_program(device):
    model = load(small(), device=device)
    x, shift = (mpsx.asarray(each.copy(), device=device) for each in (X, SHIFT))
    out = {"twice": mpsx.empty_like(shift), "y": mpsx.empty((3, 96), device=device)}
    buffer = device.command_buffer()
    given = model.encode(buffer, x, shift=shift, out=out)
    made = model.encode(buffer, x, shift)
    program = buffer.compile()
    assert given["y"] is out["y"]
    for values in (X, -X):
        x.write(values)
        program.run()
        for results in (given, made):
            assert_close(results, reference(small(), values, SHIFT))

    with pytest.raises(mpsx.InvalidValueError, match=r"keys \['y', 'twice'\]"):
        model.encode(device.command_buffer(), x, shift, out={"y": out["y"]})
    with pytest.raises(mpsx.InvalidTypeError, match="input 'x' of encode must be an NDArray"):
        model.encode(device.command_buffer(), X, shift)


def test_explain_profile_and_compile(device):
    model = load(small(), device=device)
    assert "project" in [entry.label for entry in model.profile(X, SHIFT)]
    assert "matmul" in model.explain(x=X, shift=SHIFT).lower()
    outer = mpsx.compile(lambda x, shift: model(x * 2, shift))
    arrays = [mpsx.asarray(each, device=device) for each in (X, SHIFT)]
    assert_close(outer(*arrays), reference(small(), X * 2, SHIFT))


def test_names_are_only_text(device):
    proto = small()
    names = ['*/ "); #error\n\0 é', "self", "out"]
    renamed = {"x": names[0], "shift": names[1], "y": names[2], "product": "#include <absent>"}
    for node in proto.graph.node:
        node.name = names[0]
        for listed in (node.input, node.output):
            listed[:] = [renamed.get(name, name) for name in listed]
    for value in (*proto.graph.input, *proto.graph.output):
        value.name = renamed.get(value.name, value.name)
    model = load(proto, device=device)
    assert_close(model(**{names[0]: X, "self": SHIFT}), reference(small(), X, SHIFT))
    assert all((entry.label or "").isprintable() for entry in model.profile(X, SHIFT))


def test_threads_share_a_model():
    model = pickle.loads(pickle.dumps(load(small(), device="cpu")))

    def run(batch):
        inputs = floats(batch, 64), np.arange(batch)
        assert_close(model(*inputs), [np.tanh(inputs[0] @ WEIGHT), inputs[1] * 2], 1e-4)

    list(ThreadPoolExecutor(4).map(run, [1, 2, 3, 4] * 8))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_half_types(device, dtype, tolerance):
    model = check(small(), device, X, SHIFT, tolerance=tolerance, dtype=dtype)
    assert model.nbytes == WEIGHT.nbytes // 2
    half = mpsx.asarray(X, dtype, device=device)
    assert_close(model(half, SHIFT), reference(small(), X, SHIFT), tolerance)


def test_half_types_keep_masks_finite_and_positions_exact(device):
    proto = build(
        """(float[2, 4] x, int64[2, 4] mask, int64[4] at) => (float[2, 4] p, float[2, 4] turned) {
            hidden = Cast <to = 1> (mask)
            penalty = Mul(hidden, least)
            scores = Add(x, penalty)
            p = Softmax(scores)
            position = Cast <to = 1> (at)
            sine = Sin(position)
            turned = Mul(x, sine)
        }""",
        least=np.finfo(np.float32).min,
    )
    mask, at = np.array([[0, 1, 0, 0], [1, 1, 1, 1]]), np.array([1, 257, 2049, 4099])
    for dtype in ("float16", "bfloat16"):
        check(proto, device, floats(2, 4), mask, at, tolerance=2e-2, dtype=dtype)


@pytest.mark.parametrize("scheme", ["int4", "int8"])
def test_quantize(device, scheme):
    model = load(small(), device=device, quantize=scheme)
    weight = mpsx.quantize(WEIGHT.T, scheme, device="cpu")
    assert model.nbytes == weight.nbytes
    expected = np.tanh(X @ weight.dequantize().numpy().T)
    assert_close(model(X, SHIFT), [expected, SHIFT * 2], 1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "not int8"),
        ({"quantize": "int3"}, "int3"),
        ({"progress": 1}, "function"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(mpsx.Error, match=message):
        load(small(), **options)


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16"}, {"quantize": "int4"}])
def test_a_pickle_shares_its_weights(device, options):
    model, buffers = load(small(), device=device, **options), []
    data = pickle.dumps(model, protocol=5, buffer_callback=buffers.append)
    assert len(data) < 2000
    assert sum(each.raw().nbytes for each in buffers) == model.nbytes

    before = mpsx.device("cpu").allocated_bytes
    restored = pickle.loads(data, buffers=[bytes(each.raw()) for each in buffers])
    assert (restored.device, mpsx.device("cpu").allocated_bytes) == (None, before)
    results = restored(mpsx.asarray(X, device=device), SHIFT)
    assert restored.device is device
    assert_close(results, [each.numpy() for each in model(X, SHIFT).values()], 0)


def test_copies_and_a_newer_pickle():
    model = load(small(), device="cpu")
    for twin in (copy.copy(model), copy.deepcopy(model)):
        assert twin.device is model.device
        assert_close(twin(X, SHIFT), reference(small(), X, SHIFT))
    restore, (_, data) = model.__reduce__()
    with pytest.raises(mpsx.InvalidValueError, match="upgrade mpsx"):
        restore(2, data)


def test_the_backend(device):
    expected, name = reference(small(), X, SHIFT), str(device).upper()
    prepared = backend.prepare(small(), name)
    for results in (
        prepared.run([X, SHIFT]),
        prepared.run({"x": X, "shift": SHIFT}),
        backend.run_model(small(), [X, SHIFT], name),
    ):
        np.testing.assert_allclose(results["y"], expected[0], atol=1e-5)
        np.testing.assert_array_equal(results[1], expected[1])
    node = onnx.helper.make_node("Mul", ["a", "b"], ["c"])
    assert backend.run_node(node, [SHIFT, SHIFT], name)[0].tolist() == [1, 4, 9]
    assert backend.supports_device(name)
    assert not backend.supports_device("TPU")
    assert backend.is_compatible(small(), name)
    assert not backend.is_compatible(build("(float[2] x) => (int64[1, N] y) { y = NonZero(x) }"))
