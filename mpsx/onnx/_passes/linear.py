"""Rules that make a Linear of each product with a constant matrix, and give it its bias."""

from dataclasses import replace
from typing import Any

import numpy as np

import mpsx
from mpsx.onnx._graph import Node
from mpsx.onnx._passes.patterns import Constant, Either, Made, Match, Rule
from mpsx.onnx._tensors import is_float, is_known

CODE_DTYPES = ("int8", "uint8", "int4", "uint4")


def _linear(match: Match, inputs: list[str], label: str, **attributes: Any) -> Node:
    return replace(match.node("mpsx.Linear", inputs, **attributes), label=label, fallback=None)


def _quantized(
    codes: Any, scale: Any, zero: Any, axis: int, block_size: int, is_stored_by_input: bool
) -> mpsx.QuantizedArray | None:
    """The (N, K) weight in C order, which is what the kernels are fastest with."""
    if codes.ndim != 2 or codes.dtype.name not in CODE_DTYPES or not codes.size:
        return None
    if scale.size == 1:  # which is given to each output, so that a row is one block
        axis, block_size = int(is_stored_by_input), 0
    blocks = [1, 1] if block_size else list(codes.shape)
    blocks[axis] = block_size or 1
    shape = [-(-length // block) for length, block in zip(codes.shape, blocks, strict=True)]
    extras = [np.asarray(each) for each in (scale, zero) if each is not None]
    if any(each.size not in (1, shape[0] * shape[1]) for each in extras):
        return None
    arrays = [np.asarray(codes), *(np.resize(each, shape) for each in extras)]
    if is_stored_by_input:
        arrays, blocks = [each.T for each in arrays], blocks[::-1]
    dtypes = [codes.dtype, scale.dtype, codes.dtype]
    sources = [
        mpsx.asarray(np.ascontiguousarray(array), dtype, device="cpu")
        for array, dtype in zip(arrays, dtypes, strict=False)
    ]
    descriptor = mpsx.AffineQuantizationDescriptor(
        codes.dtype, has_zero_point=zero is not None, block_shape=tuple(blocks)
    )
    return mpsx.QuantizedArray(descriptor, *sources)


def _optional_constant(match: Match, name: str) -> Any:
    return match.constant(name) if name in match.values else None


_CODES = Constant("weight"), Constant("scale")
_DEQUANTIZED = Either(
    Made("DequantizeLinear", *_CODES, name="dequantize"),
    Made("DequantizeLinear", *_CODES, Constant("zero"), name="dequantize"),
)
_STORED = Either(Constant("weight"), _DEQUANTIZED)
_WEIGHT = Either(_STORED, Made("Transpose", _STORED, name="transpose"))
_PRODUCT = Either(Made("MatMul", "x", _WEIGHT), Made("Gemm", "x", _WEIGHT, rest=True))


def _from_product(match: Match) -> list[Node]:
    product, weight = match.nodes[-1], match.editor.constants[match.values["weight"]]
    options = product.attributes
    if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return []
    transpose = match.named_nodes.get("transpose")
    is_swapped = transpose is not None and transpose.attributes.get("perm") != [0, 1]
    is_stored_by_input = bool(options.get("transB")) == is_swapped

    name = match.values["weight"]
    if dequantize := match.named_nodes.get("dequantize"):
        axis = dequantize.attributes.get("axis", 1)
        block_size = dequantize.attributes.get("block_size", 0)
        extras = match.constant("scale"), _optional_constant(match, "zero")
        weight = _quantized(match.constant("weight"), *extras, axis, block_size, is_stored_by_input)
        if weight is None:
            return []
        name, is_stored_by_input = match.editor.add(weight), False
    elif weight.ndim != 2 or not is_float(weight) or is_known(weight):
        return []
    node = _linear(match, [match.values["x"], name], product.label)
    node.attributes["is_stored_by_input"] = is_stored_by_input
    if not product.inputs[2:]:
        return [node]
    if _is_bias(product.inputs[2], node, match):
        return [replace(node, inputs=[*node.inputs, product.inputs[2]])]
    node.outputs = [match.editor.new_name()]
    return [
        node,
        Node("Add", [*node.outputs, product.inputs[2]], product.outputs, {}, 7, node.label),
    ]


def _is_bias(addend: str, linear: Node, match: Match) -> bool:
    constants = match.editor.constants
    axis = 1 if linear.attributes.get("is_stored_by_input") else 0
    return addend in constants and constants[addend].shape == (
        constants[linear.inputs[1]].shape[axis],
    )


def _from_sum(match: Match) -> list[Node]:
    linear, addend = match.named_nodes["linear"], match.values["addend"]
    if not (match.is_private("linear") and _is_bias(addend, linear, match)):
        return []
    return [_linear(match, [*linear.inputs, addend], linear.label, **linear.attributes)]


_INTEGER_SOURCES = Made("DynamicQuantizeLinear", "", name="quantize"), Constant("weight"), "x zero"
_INTEGER_PRODUCT = Either(
    Made("MatMulInteger", *_INTEGER_SOURCES, name="product"),
    Made("MatMulInteger", *_INTEGER_SOURCES, Constant("zero"), name="product"),
)
_RESCALED = Made("Mul", Made("Cast", _INTEGER_PRODUCT), Made("Mul", "x scale", Constant("scale")))


def _from_integer_product(match: Match) -> list[Node]:
    """What dynamic quantization writes. The activations are still rounded, as the model says."""
    rounded, scale = match.named_nodes["quantize"].outputs, match.constant("scale")
    if rounded[1:] != [match.values["x scale"], match.values["x zero"]] or scale.ndim > 1:
        return []
    zero = _optional_constant(match, "zero")
    if (weight := _quantized(match.constant("weight"), scale, zero, 1, 0, True)) is None:
        return []
    x, label = match.editor.new_name(), match.named_nodes["product"].label
    return [
        Node("DequantizeLinear", list(rounded), [x], label=label),
        _linear(match, [x, match.editor.add(weight)], label),
    ]


RULES = [
    Rule(_PRODUCT, _from_product),
    Rule(_RESCALED, _from_integer_product),
    Rule(Made("Add", Made("mpsx.Linear", "", "", name="linear"), "addend"), _from_sum),
]

_DEQUANTIZED_INPUT = Made("DequantizeLinear", "", "", "", name="dequantize")


def _from_codes(match: Match) -> list[Node]:
    linear, dequantize = match.nodes[-1], match.named_nodes["dequantize"]
    weight = match.editor.constants[linear.inputs[1]]
    if not isinstance(weight, mpsx.QuantizedArray) or dequantize.attributes.get("output_dtype"):
        return []
    codes, scales, *_ = weight.sources
    if codes.dtype.bits != 8 or scales.shape != (len(codes), 1):
        return []
    return [match.node("mpsx.IntegerLinear", [*dequantize.inputs, *linear.inputs[1:]])]


# For when each Linear has its bias.
LAST_RULES = [Rule(Made("mpsx.Linear", _DEQUANTIZED_INPUT, rest=True), _from_codes)]
