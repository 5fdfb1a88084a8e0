"""NDArray's operators and reductions, each of which calls an array function."""

cimport cython

from mpsx cimport abi

from mpsx._base import callbacks

# In the order of Python's Py_LT to Py_GE.
cdef tuple COMPARISONS = (
    abi.MPSX_LESS, abi.MPSX_LESS_EQUAL, abi.MPSX_EQUAL, abi.MPSX_NOT_EQUAL, abi.MPSX_GREATER,
    abi.MPSX_GREATER_EQUAL)


cdef object operate_by_callback(int function, left, right, out):
    return callbacks.operate(function, left, right, out)


cdef Operate operate = operate_by_callback


cdef void use_for_operators(Operate function) noexcept:
    global operate
    operate = function


@cython.no_gc
cdef class Operators:
    """The base of NDArray."""

    def sum(self, axis=None, **options):
        """As `mpsx.sum`."""
        return callbacks.reduce("sum", self, axis, options)

    def mean(self, axis=None, **options):
        """As `mpsx.mean`."""
        return callbacks.reduce("mean", self, axis, options)

    def max(self, axis=None, **options):
        """As `mpsx.max`."""
        return callbacks.reduce("max", self, axis, options)

    def min(self, axis=None, **options):
        """As `mpsx.min`."""
        return callbacks.reduce("min", self, axis, options)

    def all(self, axis=None, **options):
        """As `mpsx.all`."""
        return callbacks.reduce("all", self, axis, options)

    def any(self, axis=None, **options):
        """As `mpsx.any`."""
        return callbacks.reduce("any", self, axis, options)

    def __richcmp__(self, other, int operation):
        return operate(COMPARISONS[operation], self, other, None)

    def __matmul__(self, other):
        return callbacks.multiply_matrices(self, other, None)

    def __rmatmul__(self, other):
        return callbacks.multiply_matrices(other, self, None)

    def __imatmul__(self, other):
        return callbacks.multiply_matrices(self, other, self)

    def __add__(self, other):
        return operate(abi.MPSX_ADD, self, other, None)

    def __radd__(self, other):
        return operate(abi.MPSX_ADD, other, self, None)

    def __iadd__(self, other):
        return operate(abi.MPSX_ADD, self, other, self)

    def __sub__(self, other):
        return operate(abi.MPSX_SUBTRACT, self, other, None)

    def __rsub__(self, other):
        return operate(abi.MPSX_SUBTRACT, other, self, None)

    def __isub__(self, other):
        return operate(abi.MPSX_SUBTRACT, self, other, self)

    def __mul__(self, other):
        return operate(abi.MPSX_MULTIPLY, self, other, None)

    def __rmul__(self, other):
        return operate(abi.MPSX_MULTIPLY, other, self, None)

    def __imul__(self, other):
        return operate(abi.MPSX_MULTIPLY, self, other, self)

    def __truediv__(self, other):
        return operate(abi.MPSX_DIVIDE, self, other, None)

    def __rtruediv__(self, other):
        return operate(abi.MPSX_DIVIDE, other, self, None)

    def __itruediv__(self, other):
        return operate(abi.MPSX_DIVIDE, self, other, self)

    def __floordiv__(self, other):
        return operate(abi.MPSX_FLOOR_DIVIDE, self, other, None)

    def __rfloordiv__(self, other):
        return operate(abi.MPSX_FLOOR_DIVIDE, other, self, None)

    def __ifloordiv__(self, other):
        return operate(abi.MPSX_FLOOR_DIVIDE, self, other, self)

    def __mod__(self, other):
        return operate(abi.MPSX_REMAINDER, self, other, None)

    def __rmod__(self, other):
        return operate(abi.MPSX_REMAINDER, other, self, None)

    def __imod__(self, other):
        return operate(abi.MPSX_REMAINDER, self, other, self)

    def __pow__(self, other):
        return operate(abi.MPSX_POW, self, other, None)

    def __rpow__(self, other):
        return operate(abi.MPSX_POW, other, self, None)

    def __ipow__(self, other):
        return operate(abi.MPSX_POW, self, other, self)

    def __and__(self, other):
        return operate(abi.MPSX_BITWISE_AND, self, other, None)

    def __rand__(self, other):
        return operate(abi.MPSX_BITWISE_AND, other, self, None)

    def __iand__(self, other):
        return operate(abi.MPSX_BITWISE_AND, self, other, self)

    def __or__(self, other):
        return operate(abi.MPSX_BITWISE_OR, self, other, None)

    def __ror__(self, other):
        return operate(abi.MPSX_BITWISE_OR, other, self, None)

    def __ior__(self, other):
        return operate(abi.MPSX_BITWISE_OR, self, other, self)

    def __xor__(self, other):
        return operate(abi.MPSX_BITWISE_XOR, self, other, None)

    def __rxor__(self, other):
        return operate(abi.MPSX_BITWISE_XOR, other, self, None)

    def __ixor__(self, other):
        return operate(abi.MPSX_BITWISE_XOR, self, other, self)

    def __lshift__(self, other):
        return operate(abi.MPSX_BITWISE_LEFT_SHIFT, self, other, None)

    def __rlshift__(self, other):
        return operate(abi.MPSX_BITWISE_LEFT_SHIFT, other, self, None)

    def __ilshift__(self, other):
        return operate(abi.MPSX_BITWISE_LEFT_SHIFT, self, other, self)

    def __rshift__(self, other):
        return operate(abi.MPSX_BITWISE_RIGHT_SHIFT, self, other, None)

    def __rrshift__(self, other):
        return operate(abi.MPSX_BITWISE_RIGHT_SHIFT, other, self, None)

    def __irshift__(self, other):
        return operate(abi.MPSX_BITWISE_RIGHT_SHIFT, self, other, self)

    def __neg__(self):
        return callbacks.apply(abi.MPSX_NEGATIVE, self)

    def __pos__(self):
        return callbacks.apply(abi.MPSX_POSITIVE, self)

    def __abs__(self):
        return callbacks.apply(abi.MPSX_ABS, self)

    def __invert__(self):
        return callbacks.apply(abi.MPSX_BITWISE_INVERT, self)
