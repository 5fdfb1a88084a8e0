"""Rules for the layers that exporters spell out in small ops."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onnx import TensorProto

from mpsx.onnx._graph import Node
from mpsx.onnx._passes.patterns import Constant, Either, Made, Match, Named, Number, Pattern, Rule


def _activation(kind: str, **attributes: Any) -> Callable[[Match], list[Node]]:
    def rewrite(match: Match) -> list[Node]:
        return [replace(match.node(kind, [match.values["x"]], **attributes), fallback=None)]

    return rewrite


def _gelu(sigmoidal: Pattern) -> Pattern:
    """`0.5 * x * (1 + sigmoidal)`, multiplied in any order."""
    gate = Made("Add", sigmoidal, 1.0)
    return Either(
        Made("Mul", Made("Mul", "x", gate), 0.5),
        Made("Mul", Made("Mul", "x", 0.5), gate),
        Made("Mul", Made("Mul", gate, 0.5), "x"),
    )


_ERF = Made("Erf", Either(Made("Div", "x", math.sqrt(2)), Made("Mul", "x", math.sqrt(0.5))))
_CUBE = Either(Made("Pow", "x", 3.0), Made("Mul", "x", Made("Mul", "x", "x")))
_CUBIC = Made("Add", "x", Made("Mul", _CUBE, 0.044715))
_TANH = Made("Tanh", Made("Mul", _CUBIC, math.sqrt(2 / math.pi)))


def _normalized(x: Pattern) -> Pattern:
    """`x / sqrt(mean(x * x) + epsilon)`."""
    square = Either(Made("Pow", x, 2.0), Made("Mul", x, x))
    mean = Made("ReduceMean", square, name="mean square", rest=True)
    root = Made("Sqrt", Made("Add", mean, Number("epsilon")))
    inverse = Either(Made("Reciprocal", root), Made("Div", 1.0, root))
    return Either(Made("Div", x, root), Made("Mul", x, inverse))


_CENTERED = Made("Sub", "x", Made("ReduceMean", "x", name="mean", rest=True))


def _kept_axes(reduction: Node, match: Match) -> list[int]:
    """The axes of a reduction that keeps them, or none if they are not constant."""
    if not reduction.attributes.get("keepdims", 1):
        return []
    if len(reduction.inputs) == 1:
        return list(reduction.attributes.get("axes", ()))
    axes = match.editor.constants.get(reduction.inputs[1])
    return [] if axes is None else list(axes.reshape(-1).tolist())


def _norm(match: Match) -> list[Node]:
    axes, mean = _kept_axes(match.named_nodes["mean square"], match), match.named_nodes.get("mean")
    epsilon = float(match.constant("epsilon"))
    if not axes or epsilon < 0 or (mean and _kept_axes(mean, match) != axes):
        return []
    options = {"axes": axes, "epsilon": epsilon, "is_centered": mean is not None}
    return [match.node("mpsx.Normalization", [match.values["x"]], **options)]


def _norm_with_term(match: Match) -> list[Node]:
    norm = match.named_nodes["norm"]
    if not match.is_private("norm") or (norm.inputs[1:] and not norm.attributes["is_centered"]):
        return []
    return [match.node(norm.kind, [*norm.inputs, match.values["term"]], **norm.attributes)]


_SHIFTED = Made("Sub", "x", Made("ReduceMax", "x", name="largest", rest=True))
_TOTAL = Made("ReduceSum", Made("Exp", _SHIFTED), name="total", rest=True)


def _softmax(kind: str) -> Callable[[Match], list[Node]]:
    def rewrite(match: Match) -> list[Node]:
        axes, others = (_kept_axes(match.named_nodes[each], match) for each in ("largest", "total"))
        if len(axes) != 1 or axes != others:
            return []
        node = match.node(kind, [match.values["x"]], axis=axes[0])
        return [replace(node, opset=13, fallback=None)]

    return rewrite


def _scaled(x: Pattern, name: str) -> Pattern:
    """`x`, perhaps with a factor or a divisor. One that is a root comes from a head's size."""

    def number(name: str) -> Pattern:
        root = Made("Sqrt", "")
        return Either(Number(name, highest_rank=1), Named(name, Either(root, Made("Cast", root))))

    return Either(Made("Mul", x, number(f"*{name}")), Made("Div", x, number(f"/{name}")), x)


def _perhaps_cast(x: Pattern) -> Pattern:
    return Either(Made("Cast", Made("Cast", x)), Made("Cast", x), x)


def _fill(value: float) -> Pattern:
    number = Number(value=value, highest_rank=1)
    return Either(number, Made("CastLike", number, ""))


_ZERO, _HIDDEN = _fill(0.0), _fill(-math.inf)
_SCORES = _scaled(Made("MatMul", _scaled("q", "q"), _scaled("keys", "keys")), "scores")
_MASK = Either(Made("Where", "mask", _ZERO, _HIDDEN), "mask")
_MASKED = Either(
    Made("Add", _perhaps_cast(_SCORES), _MASK, name="masked"),
    Made("Add", Made("Add", _SCORES, "bias"), "mask"),
    _SCORES,
)
_WEIGHTS = Made("Softmax", _perhaps_cast(_MASKED), name="softmax")
# torch and ONNX's own function zero the rows that see no key, as the kernel does.
_SEES_NOTHING = Made("Equal", Made("ReduceMax", "", name="most seen", rest=True), _HIDDEN)
_GUARDED = Either(
    Made("Where", Made("IsNaN", _WEIGHTS), _ZERO, _WEIGHTS),
    Made("Where", _SEES_NOTHING, _ZERO, _perhaps_cast(_WEIGHTS)),
    _WEIGHTS,
)


def _guards_rows(reduction: Node, match: Match) -> bool:
    masked = match.named_nodes.get("masked")
    is_of_mask = masked is not None and reduction.inputs[0] in masked.inputs
    return is_of_mask and _kept_axes(reduction, match) == [-1]


def _attention(match: Match) -> list[Node]:
    casts = (node.attributes.get("to") for node in match.nodes if node.kind == "Cast")
    if not {TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16}.issuperset(casts):
        return []
    if (guard := match.named_nodes.get("most seen")) and not _guards_rows(guard, match):
        return []
    softmax, values = match.named_nodes["softmax"], match.values
    factors = [name for name in values if name[0] in "*/"]
    inputs = [values.get(name, "") for name in ("q", "keys", "v", "mask", *factors)]
    powers = [1 if name[0] == "*" else -1 for name in factors]
    axis = softmax.attributes.get("axis", -1 if softmax.opset >= 13 else 1)
    attention = match.node("mpsx.Attention", inputs, powers=powers, axis=axis)
    if "bias" not in values:
        return [attention]
    attention.inputs[3] = match.editor.new_name()
    return [Node("Add", [values["bias"], values["mask"]], [attention.inputs[3]]), attention]


_SWAPPED = Made("Reshape", Made("Transpose", Made("Reshape", "x", "flat"), name="swap"), "shape")


def _swap(match: Match) -> list[Node]:
    if match.named_nodes["swap"].attributes.get("perm") != [0, 2, 1]:
        return []
    inputs = [match.values[name] for name in ("x", "flat", "shape")]
    return [match.node("mpsx.SwapLastAxes", inputs)]


_CONVOLUTION = Made("Conv", name="convolution", rest=True)
_FINISHED = Either(_CONVOLUTION, Made("mpsx.Conv", name="convolution", rest=True))


def _convolution_with_end(match: Match) -> list[Node]:
    convolution = match.named_nodes["convolution"]
    if not match.is_private("convolution"):
        return []
    inputs, options = convolution.inputs, dict(convolution.attributes)
    if "residual" in match.values:
        inputs = [*[*inputs, ""][:3], match.values["residual"]]
    else:
        options["relu"] = True
    return [replace(match.node("mpsx.Conv", inputs, **options), label=convolution.label)]


RULES = [
    Rule(Made("Add", _CONVOLUTION, "residual"), _convolution_with_end),
    Rule(Made("Relu", _FINISHED), _convolution_with_end),
    Rule(_gelu(_ERF), _activation("Gelu")),
    Rule(_gelu(_TANH), _activation("Gelu", approximate="tanh")),
    Rule(Made("Mul", "x", Made("Sigmoid", "x")), _activation("mpsx.SiLU")),
    Rule(Either(_normalized(_CENTERED), _normalized("x")), _norm),
    Rule(
        Made("Mul", Made("mpsx.Normalization", "", name="norm"), Constant("term")), _norm_with_term
    ),
    Rule(
        Made("Add", Made("mpsx.Normalization", "", "", name="norm"), Constant("term")),
        _norm_with_term,
    ),
    Rule(Made("Div", Made("Exp", _SHIFTED), _TOTAL), _softmax("Softmax")),
    Rule(Made("Sub", _SHIFTED, Made("Log", _TOTAL)), _softmax("LogSoftmax")),
    Rule(Made("MatMul", _perhaps_cast(_GUARDED), "v"), _attention),
    Rule(_SWAPPED, _swap),
]
