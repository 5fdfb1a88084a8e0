"""The Array API standard's constants, and its account of a namespace."""

import math
from typing import Any

from mpsx._arrays.creation import DeviceLike
from mpsx._base.arguments import MAX_RANK
from mpsx._base.dtypes import BY_CODE, DType
from mpsx._base.generated_dtypes import float32, int64
from mpsx._base.public import public
from mpsx._functions.dtypes import isdtype
from mpsx._native.device import Device, device as as_device, devices

e = math.e
inf = math.inf
nan = math.nan
pi = math.pi
newaxis = None


class Info:
    """What mpsx offers of the standard. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {
            "boolean indexing": False,
            "data-dependent shapes": False,
            "max dimensions": MAX_RANK,
        }

    def default_device(self) -> Device:
        return as_device()

    def devices(self) -> list[Device]:
        return list(devices())

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType | None]:
        as_device(device)
        return {
            "real floating": float32,
            "complex floating": None,
            "integral": int64,
            "indexing": int64,
        }

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """Only those that the standard names, so no half types and no 4-bit ones."""
        as_device(device)
        return {
            dtype.name: dtype
            for dtype in BY_CODE.values()
            if dtype.bits >= (32 if dtype._kind == "float" else 8)
            and (kind is None or isdtype(dtype, kind))
        }


@public
def __array_namespace_info__() -> Info:
    """An object with `capabilities`, `default_device`, `default_dtypes`, `devices` and `dtypes`."""
    return Info()
