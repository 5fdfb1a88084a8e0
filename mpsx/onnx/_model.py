"""A loaded model, which runs as a compiled function does."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import mpsx
from mpsx import _pickling
from mpsx._base.arguments import wrong_type
from mpsx._base.public import public
from mpsx.onnx._errors import blame
from mpsx.onnx._interface import TensorInfo
from mpsx.onnx._plan import KnownInput, Plan


class _Placed(NamedTuple):
    device: mpsx.Device
    function: Any


@public
class Model:
    """An ONNX model as one kernel. `mpsx.onnx.load` makes one.

    Inputs go in the order of `inputs`, or by name. It is traced once for each set of input shapes,
    and for each value of an input that decides a shape.

    A pickle holds the weights, which after loading move to the device of the model's first use.
    """

    def __init__(self, *arguments: object) -> None:
        raise mpsx.InvalidTypeError("a Model comes from mpsx.onnx.load")

    @classmethod
    def _from_plan(cls, plan: Plan, device: mpsx.Device | None) -> "Model":
        model = cls.__new__(cls)
        model._start(plan)
        if device is not None:
            model._place(device)
        return model

    def _start(self, plan: Plan) -> None:
        self._plan = plan
        self._placed: _Placed | None = None
        self._lock = threading.Lock()
        self._input_names = [info.name for info in plan.inputs]
        self._output_names = [info.name for info in plan.outputs]
        self._decides_shapes = [name in plan.known for name in plan.graph.inputs]

    def _place(self, device: mpsx.Device) -> _Placed:
        with self._lock:
            if self._placed is None:
                plan = self._plan = self._plan.on(device)

                def model(*arguments: object) -> tuple[mpsx.NDArray, ...]:
                    return plan.run(device, arguments)

                self._placed = _Placed(device, mpsx.compile(model, device=device))
            return self._placed

    @property
    def inputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each input. One that the file stores is left out."""
        return self._plan.inputs

    @property
    def outputs(self) -> tuple[TensorInfo, ...]:
        """The name, dtype and shape of each output."""
        return self._plan.outputs

    @property
    def device(self) -> mpsx.Device | None:
        """Where it runs. A model that comes from a pickle has none until its first use."""
        return self._placed and self._placed.device

    @property
    def nbytes(self) -> int:
        """The bytes of its weights."""
        return sum(value.nbytes for value in self._plan.constants.values())

    def __call__(self, /, *inputs: object, **named: object) -> dict[str, mpsx.NDArray]:
        """Runs now, on whatever `asarray` takes. Gives new arrays by name, in the graph's order."""
        function, arguments = self._prepare(inputs, named)
        return dict(zip(self._output_names, function(*arguments), strict=True))

    def encode(
        self,
        command_buffer: mpsx.CommandBuffer,
        /,
        *inputs: object,
        out: Mapping[str, mpsx.NDArray] | None = None,
        **named: object,
    ) -> dict[str, mpsx.NDArray]:
        """Records one run, on NDArrays. `out` has an array for each output, by name.

        An input that decides a shape is read now, and not when the work runs.
        """
        if not isinstance(command_buffer, mpsx.CommandBuffer):
            raise wrong_type(command_buffer, "command_buffer", "a CommandBuffer")
        function, arguments = self._prepare(inputs, named, command_buffer.device)
        if out is not None and not (
            isinstance(out, Mapping) and out.keys() == {*self._output_names}
        ):
            raise mpsx.InvalidValueError(f"out must be a dict with the keys {self._output_names}")
        targets = None if out is None else tuple(out[name] for name in self._output_names)
        results = function.encode(command_buffer, *arguments, out=targets)
        return dict(zip(self._output_names, results, strict=True))

    def explain(self, /, *inputs: object, **named: object) -> str:
        """The commands that run for these inputs, and the bytes of their temporaries."""
        function, arguments = self._prepare(inputs, named)
        return str(function.explain(*arguments))

    def profile(self, /, *inputs: object, **named: object) -> list[mpsx.ProfileEntry]:
        """Runs once, timing each command on its own. A label is the name of a node."""
        function, arguments = self._prepare(inputs, named)
        return list(function.profile(*arguments))

    def _in_order(self, inputs: Sequence[object], named: Mapping[str, object]) -> Sequence[object]:
        rest = self._input_names[len(inputs) :]
        if len(inputs) + len(named) == len(self._input_names) and all(
            map(named.__contains__, rest)
        ):
            return [*inputs, *map(named.__getitem__, rest)]
        faults = [
            f"{name!r} is given twice" if name in self._input_names else f"it has no input {name!r}"
            for name in named
            if name not in rest
        ]
        faults += [f"{name!r} is missing" for name in rest if name not in named]
        fault = ", and ".join(faults) or f"{len(inputs)} are given"
        raise mpsx.InvalidTypeError(f"the model's inputs are {self._input_names}, but {fault}")

    def _prepare(
        self,
        inputs: Sequence[object],
        named: Mapping[str, object],
        encodes_on: mpsx.Device | None = None,
    ) -> tuple[Any, list[object]]:
        """The compiled function, and its arguments."""
        given = self._in_order(inputs, named)
        if (placed := self._placed) is None:
            devices = (x.device for x in given if isinstance(x, mpsx.NDArray))
            placed = self._place(encodes_on or next(devices, None) or mpsx.device())
        device, arguments = placed.device, list(given)
        for index, (x, is_known) in enumerate(zip(given, self._decides_shapes, strict=True)):
            info = self._plan.inputs[index]
            if is_known:
                array = _as_array(info, x, mpsx.device("cpu"))
                arguments[index] = KnownInput(array.dtype, array.shape, array.numpy().tobytes())
            elif isinstance(x, mpsx.NDArray):
                if x.device is not device:
                    raise mpsx.InvalidValueError(
                        f"input {info.name!r} is on {x.device}, and the model on {device}"
                    )
            elif encodes_on:
                raise wrong_type(x, f"input {info.name!r} of encode", "an NDArray")
            else:
                arguments[index] = _as_array(info, x, device)
        return placed.function, arguments

    def __copy__(self) -> "Model":
        return self._from_plan(self._plan, self.device)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        return self.__copy__()  # nothing can change its weights

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_model, (_pickling.FORMAT_VERSION, self._plan.as_plain_data())

    def __repr__(self) -> str:
        return f"<mpsx.onnx.Model {self._input_names} -> {self._output_names} on {self.device}>"


def _as_array(info: TensorInfo, value: object, device: mpsx.Device) -> mpsx.NDArray:
    """Python's numbers take the input's dtype. Arrays keep their own, which is checked later."""
    is_python = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    try:
        if not is_python:
            return mpsx.asarray(value, device=device)
        if (
            mpsx.isdtype(info.dtype or mpsx.bool, "integral")
            and np.asarray(value).dtype.kind == "f"
        ):
            raise mpsx.InvalidTypeError("it holds floats")
        return mpsx.asarray(value, info.dtype, device=device)
    except (mpsx.Error, ValueError) as error:
        if isinstance(error, mpsx.InvalidTypeError) and hasattr(value, "dtype"):
            raise mpsx.InvalidTypeError(
                f"input {info.name!r} must be {info.dtype}, not {value.dtype}"
            ) from error
        raise blame(f"input {info.name!r} must be an array of {info.dtype}", error) from error


# Pickles name this function, so its module, name and parameters must never change.
def restore_model(version: int, data: dict[str, Any]) -> Model:
    _pickling.check_version(version, "ONNX model")
    return Model._from_plan(Plan.from_plain_data(data), None)
