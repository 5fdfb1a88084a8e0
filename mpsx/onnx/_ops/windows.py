"""The geometry that convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

from mpsx.onnx._errors import choose

Numbers = Sequence[int]


class Window(NamedTuple):
    """A kernel's way along one axis of the input, which has `length` elements before padding."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, rounds_up: bool = False) -> int:
        """How many places it has. Rounding up adds none that would start past the input."""
        steps, rest = divmod(self.before + self.length + self.after - self.span, self.stride)
        if rounds_up:
            steps += rest > 0
            steps -= steps * self.stride >= self.before + self.length
        if steps < -1 or (steps < 0 and self.length):
            raise ValueError(f"a kernel that spans {self.span} does not fit {self.length} elements")
        return steps + 1

    def tap(self, index: int, count: int) -> slice:
        """What one element of the kernel reads of the padded input, at its first `count` places."""
        first = index * self.dilation
        return slice(first, first + count * self.stride, self.stride)


def share_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """The parts before and after. SAME_UPPER puts an odd element at the end."""
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def windows(
    lengths: Numbers,
    sizes: Numbers,
    *,
    auto_pad: str = "NOTSET",
    dilations: Numbers = (),
    pads: Numbers = (),
    strides: Numbers = (),
) -> list[Window]:
    rank = len(sizes)
    is_same = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}
    pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
    columns = (lengths, sizes, strides or [1] * rank, dilations or [1] * rank)
    if {*map(len, columns), len(pads) / 2} != {rank} or rank == 0:
        raise ValueError(f"its kernel, strides, dilations or pads are not for axes of {lengths}")
    if min(min(column) for column in columns[1:]) < 1 or min(pads) < 0:
        raise ValueError(
            "its kernel, strides and dilations must be positive, and pads not negative"
        )
    result = [Window(*each) for each in zip(*columns, pads[:rank], pads[rank:], strict=True)]
    if choose("auto_pad", auto_pad or "NOTSET", is_same):
        for axis, window in enumerate(result):
            total = (window.length - 1) // window.stride * window.stride + window.span
            before, after = share_padding(max(total - window.length, 0), auto_pad)
            result[axis] = window._replace(before=before, after=after)
    return result
