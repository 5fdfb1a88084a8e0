"""Shape arithmetic, branches, loops and functions."""

import pickle

import numpy as np
import pytest

import mpsx
from mpsx.onnx import UnsupportedError, load

from .support import assert_close, build, check, floats, kinds, reference


def test_shape_arithmetic_leaves_no_command():
    proto = build(
        """(float[A, B] x) => (float[C, D] y) {
            shape = Shape(x)
            wide = Cast <to = 11> (shape)
            scaled = Mul(wide, factors)
            new = Cast <to = 7> (scaled)
            z = Reshape(x, new)
            y = Neg(z)
        }""",
        factors=[0.5, 2.0],
    )
    model = check(proto, "cpu", floats(4, 3))
    assert_close(model(floats(6, 1)), [-floats(6, 1).reshape(3, 2)])
    assert len(model.profile(floats(4, 3))) == 1


def test_an_input_that_decides_a_shape(device):
    text = """(float[6] x, int64[1] count) => (float[N] y, int64[1] more) {
        end = Add(count, one)
        y = Slice(x, one, end)
        more = Mul(count, count)
    }"""
    proto = build(text, one=[1])
    model, x = load(proto, device=device), floats(6)
    for count in (2, 4, 2):
        expected = reference(proto, x, np.array([count]))
        assert_close(model(x, [count]), expected)
        assert_close(model(x, mpsx.asarray([count], device=device)), expected)
    with pytest.raises(mpsx.InvalidTypeError, match="'count' must be int64, not int32"):
        model(x, np.int32([1]))


def test_a_shape_that_depends_on_the_device_is_refused():
    text = """(float[6] x) => (float[N] y) {
        end = ArgMax(x)
        y = Slice(x, zero, end)
    }"""
    with pytest.raises(UnsupportedError, match="depends on the result of ArgMax"):
        load(build(text, zero=[0]))


def test_a_branch_on_a_shape(device):
    proto = build(
        """(float[A, B] x) => (float[] y) {
            rows = Shape <end = 1> (x)
            is_one = Equal(rows, one)
            y = If(is_one) <
                then_branch = t () => (float[] z) { z = Squeeze(x, zero) },
                else_branch = e () => (float[] z) { z = MatMul(x, w) }
            >
        }""",
        one=[1],
        zero=[0],
        w=floats(10, 10),
    )
    model = pickle.loads(pickle.dumps(check(proto, device, floats(1, 10))))
    for rows in (1, 3):
        x = floats(rows, 10)
        assert_close(model(mpsx.asarray(x, device=device)), reference(proto, x))


COUNTDOWN = """(float[3] x, int64 most, int64 start) => (float[3] y, float[N, 3] all) {
    y, last, all = Loop(most, yes, x, start) <
        body = b (int64 i, bool c, float[3] v, int64 n)
            => (bool again, float[3] next, int64 fewer, float[3] seen) {
            next = Mul(v, x)
            fewer = Sub(n, one)
            again = Greater(fewer, one)
            seen = Identity(v)
        }
    >
}"""


def test_a_loop_whose_end_is_known(device):
    model, x = load(build(COUNTDOWN, yes=True, one=1), device=device), floats(3)
    for most, start, steps in [(100, 4, 3), (2, 9, 2)]:
        powers = np.stack([x**power for power in range(1, steps + 2)])
        assert_close(model(x, most, start), [powers[-1], powers[:-1]])


def test_a_loop_that_is_too_long_is_refused(monkeypatch):
    monkeypatch.setattr("mpsx.onnx._run.MOST_STEPS", 50)
    with pytest.raises(UnsupportedError, match="loops of over 50 steps"):
        load(build(COUNTDOWN, yes=True, one=1), device="cpu")(floats(3), 2**62, 2**62)


def test_local_functions(device):
    proto = build(
        """(float[5] x) => (float[5] y) {
            a = local.Outer <slope = 0.25> (x)
            y = local.Leak(a)
        }
        <domain: "local", opset_import: ["": 18, "local": 1]>
        Outer <slope> (x) => (y) {
            a = local.Leak <alpha: float = @slope> (x)
            y = Add(a, x)
        }
        <domain: "local", opset_import: ["": 18]>
        Leak <alpha: float = 0.5> (x, top) => (y) {
            a = LeakyRelu <alpha: float = @alpha> (x)
            y = Clip(a, "", top)
        }"""
    )
    x = floats(5)
    assert_close(load(proto, device=device)(x), [np.where(x < 0, x * 1.25 * 0.5, x * 2)])


def test_nodes_out_of_order():
    proto = build("(float[3] x) => (float[3] y) { y = Sub(b, a) b = Exp(a) a = Abs(x) }")
    x = floats(3)
    assert_close(load(proto, device="cpu")(x), [np.exp(abs(x)) - abs(x)])


def test_a_long_chain():
    nodes = " ".join(f"x{index + 1} = Neg(x{index})" for index in reversed(range(2001)))
    proto = build(f"(float[3] x0) => (float[3] x2001) {{ {nodes} }}")
    assert_close(load(proto, device="cpu")(floats(3)), [-floats(3)])


def test_sequences_inside_a_graph(device):
    text = """(float[4, 3] x) => (float[3, 4] y) {
        rows = SplitToSequence <keepdims = 0> (x)
        row = SequenceAt(rows, one)
        fewer = SequenceErase(rows)
        more = SequenceInsert(fewer, row, zero)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (more)
    }"""
    x = floats(4, 3)
    assert_close(load(build(text, zero=0, one=1), device=device)(x), [x[[1, 0, 1, 2]].T])


def test_work_on_weights_is_done_once(device):
    text = """(float[2, 20] x) => (float[2, 10] y) {
        t = Transpose(w)
        s = Softmax(t)
        y = MatMul(x, s)
    }"""
    model = check(build(text, w=floats(10, 20)), device, floats(2, 20))
    assert (kinds(model), model.nbytes) == (["mpsx.Linear"], 800)


def test_a_stored_input_is_a_weight():
    text = "(float[3] x, float[3] w) => (float[3] y) { y = Add(x, w) }"
    model = check(build(text, w=floats(3, seed=1)), "cpu", floats(3))
    assert [info.name for info in model.inputs] == ["x"]
