"""Apple's tree of abstract kernels: forward and gradient, unary and binary."""

from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar, overload

from mpsx._arrays.ndarray import NDArray, wait_for, wait_for_values
from mpsx._base.arguments import MAX_RANK, instance_of, optional, tuple_of
from mpsx._base.enums import EdgeMode
from mpsx._base.public import public
from mpsx._kernels import constructors
from mpsx._kernels.base import MultiaryBase, Parameters, as_operand
from mpsx._kernels.encoding import ForwardKernel, GradientKernel, GradientState, Handle

Out = TypeVar("Out")

_source_states = optional(tuple_of(optional(instance_of(GradientState))))


@public
class MultiaryKernel(MultiaryBase, ForwardKernel):
    """The base of the kernels that compute a result from any number of sources."""

    _state_class: ClassVar[type[GradientState]] = GradientState

    @overload
    def __call__(self, *sources: object, out: None = None) -> NDArray: ...
    @overload
    def __call__(self, *sources: object, out: Out) -> Out: ...
    def __call__(self, *sources: object, out: object = None) -> object:
        """Runs now, after committed work on its arrays, and returns `out` or a new array.

        Sources are anything that `asarray` takes. Another library's `out` is shared or refused.
        """
        device, arrays = self._adopt(sources, out)
        result = self._run(
            device, arrays, None if out is None else as_operand(out, device, copy=False)
        )
        return result if out is None else out

    def result_state(
        self,
        *sources: object,
        source_states: Sequence[GradientState | None] | None = None,
        out: NDArray | None = None,
    ) -> GradientState:
        """A state for `encode(..., state=)` to fill, and a gradient kernel to read.

        No kernel's state depends on `source_states` or `out`, which mirror Apple's arguments.
        """
        _source_states(source_states, "source_states")
        optional(instance_of(NDArray))(out, "out")
        return self._new_state(*self._adopt(sources, out))


@public
class MultiaryGradientKernel(MultiaryBase, GradientKernel):
    """The base of the kernels that compute the gradient for one source of a forward kernel.

    The incoming `gradient` is floats, in the shape of the forward result. The result is floats, in
    the shape of that source.
    """

    _gradient: ClassVar[int | None] = None

    def __call__(
        self,
        *sources: object,
        gradient: object,
        state: GradientState,
        out: object = None,
        accumulate: bool = False,
    ) -> Any:
        """Runs now and waits, and returns `out` or a new array. The arguments are `encode`'s."""
        device, (*arrays, incoming) = self._adopt((*sources, gradient), out)
        destination = None if out is None else as_operand(out, device, copy=False)
        wait_for_values([*arrays, incoming])
        wait_for([] if destination is None else [destination])
        with device.command_buffer() as cb:
            result = self.encode(
                cb, *arrays, gradient=incoming, state=state, out=destination, accumulate=accumulate
            )
        return result if out is None else out

    def _create(self, parameters: Parameters) -> Handle:
        return Handle() if self._gradient is None else constructors.gradient(self._gradient)


def _constant(value: object, doc: str) -> Any:
    return property(lambda kernel: value, doc=doc)


_OFFSETS = _constant((0,) * MAX_RANK, "The source position that feeds the result's origin.")
_STRIDES = _constant((1,) * MAX_RANK, "The source's step for each step of the result.")
_KERNEL_SIZES = _constant((1,) * MAX_RANK, "The width of the window that is read.")
_DILATION_RATES = _constant((1,) * MAX_RANK, "The spacing of the window's taps.")
_EDGE_MODE = _constant(EdgeMode.ZERO, "What is read outside the source.")


@public
class UnaryKernel(MultiaryKernel):
    """The base of the kernels with one source. Its geometry is read-only, at Apple's defaults."""

    offsets = _OFFSETS
    strides = _STRIDES
    kernel_sizes = _KERNEL_SIZES
    dilation_rates = _DILATION_RATES
    edge_mode = _EDGE_MODE


@public
class BinaryKernel(MultiaryKernel):
    """The base of the kernels with two sources. Its geometry is read-only, at Apple's defaults."""

    primary_offsets = secondary_offsets = _OFFSETS
    primary_strides = secondary_strides = _STRIDES
    primary_kernel_sizes = secondary_kernel_sizes = _KERNEL_SIZES
    primary_dilation_rates = secondary_dilation_rates = _DILATION_RATES
    primary_edge_mode = secondary_edge_mode = _EDGE_MODE


@public
class UnaryGradientKernel(MultiaryGradientKernel):
    """The base of the gradients of unary kernels."""


@public
class BinaryPrimaryGradientKernel(MultiaryGradientKernel):
    """The base of the gradients for the first source of a binary kernel."""


@public
class BinarySecondaryGradientKernel(MultiaryGradientKernel):
    """The base of the gradients for the second source of a binary kernel."""
