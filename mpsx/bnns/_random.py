"""Random values that stay inside their range once they are rounded to the element type."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from mpsx._base import arguments
from mpsx._base.dtypes import DType
from mpsx._base.errors import InvalidTypeError, InvalidValueError, own_errors
from mpsx._interop.host import HostArray


def _choose_generator(seed: Any, generator: Any) -> np.random.Generator:
    if generator is None:
        with own_errors("cannot use this seed"):
            return np.random.default_rng(seed)
    if seed is not None:
        raise InvalidValueError("give a seed or a generator, not both")
    return arguments.instance_of(np.random.Generator)(generator, "generator")


def drawer(
    distribution: Callable[..., HostArray], seed: Any, generator: Any, *parameters: Any
) -> Callable[[tuple[int, ...], DType], HostArray]:
    """One of the distributions below, waiting only for a shape and a dtype."""
    chosen = _choose_generator(seed, generator)
    return lambda shape, dtype: distribution(chosen, shape, dtype, *parameters)


def _finite_floats(dtype: DType, **values: Any) -> list[float]:
    if "float" not in dtype.name:
        raise InvalidTypeError(f"these random values are floats, not {dtype}")
    numbers = [arguments.real(value, name) for name, value in values.items()]
    with np.errstate(over="ignore"):
        if not all(math.isfinite(dtype.dtype.type(number)) for number in numbers):
            raise InvalidValueError(f"{values} must be finite in {dtype}")
    return numbers


def uniform(
    generator: np.random.Generator, shape: tuple[int, ...], dtype: DType, low: Any, high: Any
) -> HostArray:
    low, high = _finite_floats(dtype, low=low, high=high)
    rounded = dtype.dtype.type
    least, most = rounded(low), rounded(high)
    if float(least) < low:
        least = np.nextafter(least, rounded(math.inf))
    if float(most) >= high:
        most = np.nextafter(most, rounded(-math.inf))
    if least > most:
        raise InvalidValueError(f"{dtype} has no value from {low} up to {high}")
    values: HostArray = generator.uniform(low, high, shape).clip(float(least), float(most))
    return values


def normal(
    generator: np.random.Generator, shape: tuple[int, ...], dtype: DType, mean: Any, std: Any
) -> HostArray:
    mean, std = _finite_floats(dtype, mean=mean, std=std)
    if std < 0:
        raise InvalidValueError(f"std cannot be negative, but is {std}")
    return generator.normal(mean, std, shape)


def integers(
    generator: np.random.Generator, shape: tuple[int, ...], dtype: DType, low: Any, high: Any
) -> HostArray:
    if not dtype._is_integer:
        raise InvalidTypeError(f"these random values are integers, not {dtype}")
    lowest, highest = dtype._limits
    low = arguments.integer_between(lowest, highest)(low, "low")
    high = arguments.integer_between(low + 1, highest + 1)(high, "high")
    values: HostArray = generator.integers(low, high, shape, dtype._unpacked)
    return values
