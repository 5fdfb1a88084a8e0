"""The cases that every device must pass, each checked against NumPy in float64."""

from . import arrays, custom, gradients, matmul, nn_cases, quantized
from .case import Case

__all__ = ["CASES", "Case"]

CASES: list[Case] = [
    case
    for module in (matmul, quantized, arrays, gradients, custom, nn_cases)
    for case in module.cases()
]
