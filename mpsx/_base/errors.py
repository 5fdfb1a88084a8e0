"""The exceptions. Each is an `Error` and also the builtin that fits it."""

from collections.abc import Iterator
from contextlib import contextmanager

from mpsx._base.public import public


@public
class Error(Exception):
    """The base of every error that mpsx raises."""


@public
class InvalidValueError(Error, ValueError):
    """A shape, device, parameter or limit is wrong."""


@public
class InvalidTypeError(Error, TypeError):
    """A dtype, an argument's type or the number of sources is wrong."""


@public
class OutOfRangeError(Error, IndexError):
    """An index is out of range."""


@public
class SharingError(Error, BufferError):
    """Memory cannot be shared without a copy."""


@public
class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


@public
class MisuseError(Error, RuntimeError):
    """A call came out of order, such as a second commit."""


@public
class DeviceError(Error, RuntimeError):
    """The device failed some work, and goes on."""


@public
class DeviceLostError(DeviceError):
    """The device can run nothing more in this process."""


@public
class UnavailableError(Error, RuntimeError):
    """A device, driver or library is absent."""


@public
class CompileError(Error, RuntimeError):
    """Kernel source did not compile. The message has the compiler's log."""


@contextmanager
def own_errors(action: str) -> Iterator[None]:
    """Turns what NumPy or another library raises into the matching mpsx error."""
    try:
        yield
    except Error:
        raise
    except MemoryError as error:
        raise OutOfMemoryError(f"{action}: {error}") from error
    except TypeError as error:
        raise InvalidTypeError(f"{action}: {error}") from error
    except (ValueError, OverflowError) as error:
        raise InvalidValueError(f"{action}: {error}") from error
    except (BufferError, RuntimeError) as error:
        raise SharingError(f"{action}: {error}") from error
