"""RNN, GRU and LSTM, unrolled over the sequence."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mpsx
from mpsx import NDArray
from mpsx.onnx._errors import choose
from mpsx.onnx._ops.elementwise import ACTIVATIONS
from mpsx.onnx._ops.registry import op
from mpsx.onnx._tensors import Tensor

Activation = Callable[[NDArray], NDArray]
States = tuple[NDArray, ...]
# From a direction's number, its activations, a step's projected input and the states: new states.
Cell = Callable[[int, Sequence[Activation], NDArray, States], States]


def _affine(x: NDArray, alpha: float = 1.0, beta: float = 0.0) -> NDArray:
    return alpha * x + beta


def _scaled_tanh(x: NDArray, alpha: float = 1.0, beta: float = 1.0) -> NDArray:
    return alpha * mpsx.tanh(beta * x)


# Each function, and how many of alpha and beta it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int]] = {
    "affine": (_affine, 2),
    "elu": (ACTIVATIONS["Elu"], 1),
    "hardsigmoid": (ACTIVATIONS["HardSigmoid"], 2),
    "leakyrelu": (ACTIVATIONS["LeakyRelu"], 1),
    "relu": (ACTIVATIONS["Relu"], 0),
    "scaledtanh": (_scaled_tanh, 2),
    "sigmoid": (ACTIVATIONS["Sigmoid"], 0),
    "softplus": (ACTIVATIONS["Softplus"], 0),
    "softsign": (ACTIVATIONS["Softsign"], 0),
    "tanh": (mpsx.tanh, 0),
    "thresholdedrelu": (ACTIVATIONS["ThresholdedRelu"], 1),
}
IS_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _activations(
    names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]
) -> list[Activation]:
    unused = {"alpha": list(alphas), "beta": list(betas)}
    activations: list[Activation] = []
    for name in names:
        function, count = choose("activations", name.lower(), FUNCTIONS)
        taken = {key: unused[key].pop(0) for key in list(unused)[:count] if unused[key]}
        activations.append(partial(function, **taken))
    return activations


def _clipped(x: NDArray, clip: float | None) -> NDArray:
    return x if clip is None else mpsx.clip(x, -clip, clip)


def _unroll(
    cell: Cell,
    default_activations: list[str],
    x: NDArray,
    w: NDArray,
    bias: NDArray | None,
    lengths: NDArray | None,
    initial: Sequence[NDArray | None],
    size: int,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    direction: str = "forward",
    hidden_size: int = 0,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """Every step's hidden state, then each last state. `bias` is added to the projected inputs."""
    directions, each = choose("direction", direction, IS_BACKWARD), len(default_activations)
    names = activations or default_activations * len(directions)
    functions = _activations(names, activation_alpha, activation_beta)
    if layout:
        x = x.transpose(1, 0, 2)
        initial = [None if state is None else state.transpose(1, 0, 2) for state in initial]
    steps, batch, _ = x.shape
    zeros = mpsx.zeros((batch, size), x.dtype, device=x.device)
    y = mpsx.empty((steps, len(directions), batch, size), x.dtype, device=x.device)

    finals = []
    for number, is_backward in enumerate(directions):
        projected = x @ w[number].T if bias is None else x @ w[number].T + bias[number]
        states = tuple(zeros if state is None else state[number] for state in initial)
        for step in range(steps)[:: -1 if is_backward else 1]:
            new = cell(number, functions[number * each :][:each], projected[step], states)
            if lengths is None:
                states, y[step, number] = new, new[0]
            else:
                is_live = (lengths > step)[:, None]
                states = tuple(mpsx.where(is_live, *pair) for pair in zip(new, states, strict=True))
                y[step, number] = mpsx.where(is_live, new[0], zeros)
        finals.append(states)
    last = [mpsx.stack(states, axis=1 if layout else 0) for states in zip(*finals, strict=True)]
    return y.transpose(2, 0, 1, 3) if layout else y, *last


def _parts(x: NDArray, count: int) -> list[NDArray]:
    size = x.shape[-1] // count
    return [x[..., part * size : (part + 1) * size] for part in range(count)]


def _both_biases(b: NDArray | None) -> NDArray | None:
    return None if b is None else mpsx.add(*_parts(b, 2))


@op("RNN")
def rnn(
    x: NDArray,
    w: NDArray,
    r: NDArray,
    b: NDArray | None = None,
    lengths: NDArray | None = None,
    h: NDArray | None = None,
    *,
    clip: float | None = None,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(number: int, functions: Sequence[Activation], x: NDArray, states: States) -> States:
        return (functions[0](_clipped(x + states[0] @ r[number].T, clip)),)

    return _unroll(cell, ["Tanh"], x, w, _both_biases(b), lengths, [h], r.shape[-1], **options)


@op("GRU")
def gru(
    x: NDArray,
    w: NDArray,
    r: NDArray,
    b: NDArray | None = None,
    lengths: NDArray | None = None,
    h: NDArray | None = None,
    *,
    clip: float | None = None,
    linear_before_reset: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    size = r.shape[-1]
    input_bias, hidden_bias = (None, None) if b is None else _parts(b, 2)

    def cell(number: int, functions: Sequence[Activation], x: NDArray, states: States) -> States:
        (h,), (gate, squash) = states, functions

        def project(state: NDArray, rows: slice) -> NDArray:
            product = state @ r[number, rows].T
            return product if hidden_bias is None else product + hidden_bias[number, rows]

        gates, rest = slice(2 * size), slice(2 * size, None)
        hidden = project(h, slice(None) if linear_before_reset else gates)
        update, reset = _parts(gate(_clipped(x[:, gates] + hidden[:, gates], clip)), 2)
        recalled = reset * hidden[:, rest] if linear_before_reset else project(reset * h, rest)
        return ((1 - update) * squash(_clipped(x[:, rest] + recalled, clip)) + update * h,)

    return _unroll(cell, ["Sigmoid", "Tanh"], x, w, input_bias, lengths, [h], size, **options)


@op("LSTM")
def lstm(
    x: NDArray,
    w: NDArray,
    r: NDArray,
    b: NDArray | None = None,
    lengths: NDArray | None = None,
    h: NDArray | None = None,
    c: NDArray | None = None,
    peepholes: NDArray | None = None,
    *,
    clip: float | None = None,
    input_forget: int = 0,
    **options: Any,
) -> tuple[Tensor, ...]:
    def cell(number: int, functions: Sequence[Activation], x: NDArray, states: States) -> States:
        (h, c), (activate, squash_input, squash_output) = states, functions
        sums = _parts(x + h @ r[number].T, 4)

        def gate(part: int, c: NDArray) -> NDArray:
            if peepholes is None:
                return activate(_clipped(sums[part], clip))
            return activate(_clipped(sums[part] + _parts(peepholes[number], 3)[part] * c, clip))

        admitted = gate(0, c)
        kept = 1 - admitted if input_forget else gate(2, c)
        c = kept * c + admitted * squash_input(_clipped(sums[3], clip))
        return gate(1, c) * squash_output(c), c

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _unroll(cell, defaults, x, w, _both_biases(b), lengths, [h, c], r.shape[-1], **options)
