"""The exceptions. Each is an `Error` and also the builtin that fits it."""


class Error(Exception):
    """The base of every error that mpsx raises."""


class InvalidValueError(Error, ValueError):
    """A shape, device, parameter or limit is wrong."""


class InvalidTypeError(Error, TypeError):
    """A dtype, an argument's type or the number of sources is wrong."""


class OutOfRangeError(Error, IndexError):
    """An index is out of range."""


class SharingError(Error, BufferError):
    """Memory cannot be shared without a copy."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed."""


class MisuseError(Error, RuntimeError):
    """A call came out of order, such as a second commit."""


class DeviceError(Error, RuntimeError):
    """The device failed some work, and goes on."""


class DeviceLostError(DeviceError):
    """The device can run nothing more in this process."""


class UnavailableError(Error, RuntimeError):
    """A device, driver or library is absent."""


class CompileError(Error, RuntimeError):
    """Kernel source did not compile. The message has the compiler's log."""
