"""MLX and PyTorch doing the work of `mpsx check --bench`. Only a worker imports either."""

from collections.abc import Callable
from typing import Any

import numpy as np

import mpsx
from mpsx._conformance.operand import Operand, Values

Operation = Callable[[], Any]


class AbsentError(Exception):
    """The peer cannot do this work on this device."""


def _group_length(codes: Operand, scales: Operand) -> int:
    return int(codes.values.shape[-1] // scales.values.shape[-1])


class Mlx:
    def __init__(self, device: mpsx.Device) -> None:
        import mlx.core as mx

        self._mx: Any = mx
        if device.kind != "cpu" and not getattr(mx, device.kind).is_available():
            raise AbsentError(f"it has no {device.kind} device")
        mx.set_default_device(mx.Device(mx.cpu if device.kind == "cpu" else mx.gpu, device.index))

    def _array(self, operand: Operand) -> Any:
        if operand.dtype == "uint4":  # eight to a word, the first lowest
            pairs = operand.values[:, 0::2] | operand.values[:, 1::2] << 4
            return self._mx.array(np.ascontiguousarray(pairs).view(np.uint32))
        if operand.dtype == "bfloat16":
            return self._mx.array(operand.values.view(np.uint16)).view(self._mx.bfloat16)
        return self._mx.array(operand.values)

    def finish(self, results: list[Any]) -> None:
        self._mx.eval(results)

    def read(self, result: Any) -> Values:
        return np.array(result.astype(self._mx.float32))

    def dense(self, x: Operand, weight: Operand) -> Operation:
        rows, matrix = self._array(x), self._array(weight)
        return lambda: rows @ matrix.T

    def int4(self, x: Operand, codes: Operand, scales: Operand, minimums: Operand) -> Operation:
        arrays = [self._array(each) for each in (x, codes, scales, minimums)]
        group = _group_length(codes, scales)
        return lambda: self._mx.quantized_matmul(*arrays, group_size=group, bits=4)

    def dequantize(self, codes: Operand, scales: Operand, minimums: Operand) -> Operation:
        arrays = [self._array(each) for each in (codes, scales, minimums)]
        group = _group_length(codes, scales)
        return lambda: self._mx.dequantize(*arrays, group_size=group, bits=4)

    def gather(self, table: Operand, indices: Operand) -> Operation:
        rows, picks = self._array(table), self._array(indices)
        return lambda: self._mx.take(rows, picks, axis=0)

    def transpose(self, source: Operand) -> Operation:
        stored = self._mx.array(np.ascontiguousarray(source.values.T))
        return lambda: self._mx.contiguous(stored.T)


class Torch:
    def __init__(self, device: mpsx.Device) -> None:
        import torch

        self._torch: Any = torch
        self._kind = "mps" if device.kind == "metal" else device.kind
        self._module = getattr(torch, self._kind)
        if not self._module.is_available():
            raise AbsentError(f"it has no {self._kind} device")
        if self._kind == "cuda":
            torch.cuda.set_device(device.index)
        torch.set_num_threads(mpsx.get_num_threads())

    def _tensor(self, values: Values) -> Any:
        values = np.ascontiguousarray(values)
        if values.dtype.name == "bfloat16":
            return self._tensor(values.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(values).to(self._kind)

    def finish(self, results: list[Any]) -> None:
        self._module.synchronize()

    def read(self, result: Any) -> Values:
        return np.asarray(result.float().cpu().numpy())

    def dense(self, x: Operand, weight: Operand) -> Operation:
        rows, matrix = self._tensor(x.values), self._tensor(weight.values)
        return lambda: rows @ matrix.T

    def int4(self, x: Operand, codes: Operand, scales: Operand, minimums: Operand) -> Operation:
        """torch's weight is `scale * (code - 8) + zero`."""
        torch, values = self._torch, codes.values
        if self._kind == "cpu":
            packed = torch._convert_weight_to_int4pack_for_cpu(self._tensor(values).int(), 8)
            multiply = torch._weight_int4pack_mm_for_cpu
        else:
            pairs = self._tensor(values[:, 0::2] << 4 | values[:, 1::2])
            packed = torch._convert_weight_to_int4pack(pairs, 8)
            multiply = torch._weight_int4pack_mm
        extras = np.stack([scales.exact.T, (minimums.exact + 8 * scales.exact).T], axis=-1)
        rows, scales_and_zeros = self._tensor(x.values), self._tensor(extras.astype(x.values.dtype))
        group = _group_length(codes, scales)
        return lambda: multiply(rows, packed, group, scales_and_zeros)

    def dequantize(self, codes: Operand, scales: Operand, minimums: Operand) -> Operation:
        raise AbsentError("it has no kernel that dequantizes int4 in groups")

    def gather(self, table: Operand, indices: Operand) -> Operation:
        rows, picks = self._tensor(table.values), self._tensor(indices.values % len(table.values))
        return lambda: rows.index_select(0, picks)

    def transpose(self, source: Operand) -> Operation:
        stored = self._tensor(source.values.T)
        return lambda: stored.T.contiguous()


PEERS: dict[str, type[Mlx] | type[Torch]] = {"mlx": Mlx, "torch": Torch}
