"""The enumerations. Those that Apple also has carry Apple's values."""

from enum import IntEnum, IntFlag, StrEnum

from mpsx._base.public import public


@public
class Status(StrEnum):
    """How far a command buffer has come."""

    ENCODING = "encoding"
    COMMITTED = "committed"
    COMPLETED = "completed"
    ERROR = "error"
    COMPILED = "compiled"
    DISCARDED = "discarded"


@public
class EdgeMode(IntEnum):
    """What lies beyond the edge of an array."""

    ZERO = 0
    CLAMP = 1
    MIRROR = 2
    MIRROR_WITH_EDGE = 3
    CONSTANT = 4


@public
class QuantizationScheme(IntFlag):
    """How codes become floats."""

    NONE = 0
    AFFINE = 1
    LUT = 2
