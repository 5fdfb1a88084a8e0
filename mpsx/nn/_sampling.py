"""Draws tokens from logits."""

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import integer_between, real
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import Parameter, Parameters
from mpsx._kernels.encoding import Handle
from mpsx._kernels.tree import MultiaryKernel


@public
class Sample(MultiaryKernel):
    """A column of each row, drawn from `softmax(logits / temperature)`.

    The sources are `logits, seeds, positions[, temperature[, top_k[, top_p[, min_p]]]]`. `logits`
    is floats (..., V), and the others broadcast to (...). An optional one replaces that parameter,
    row by row. The result is (...), as int64, or int32 if `out` is.

    `top_k`, `top_p` and `min_p` apply in that order, as in transformers, and keep or drop equal
    logits together. A draw depends only on its row and on its seed and position, which are
    integers: give each token of a sequence its own position. The result is -1 for a row that has a
    NaN or +inf, or is all -inf, or whose settings are out of range.
    """

    temperature = Parameter(real, "Divides the logits; 0 takes the first of the greatest.")
    top_k = Parameter(
        integer_between(0, 2**63 - 1), "Keeps that many of the greatest logits; 0 keeps all."
    )
    top_p = Parameter(real, "Keeps the fewest likeliest columns that hold that much probability.")
    min_p = Parameter(real, "Keeps the columns that are at least that part as likely as the best.")

    def __init__(
        self,
        temperature: float = 1.0,
        *,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        device: DeviceLike = None,
        label: str | None = None,
    ) -> None:
        self._setup(
            device, temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, label=label
        )

    def _create(self, parameters: Parameters) -> Handle:
        names = ("temperature", "top_k", "top_p", "min_p")
        return constructors.sample(*(parameters[name] for name in names))
