"""One product with 4-bit weights, as mpsx and each of its peers computes it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

import mpsx
from bench import runners
from bench.harness import Contender, Setup, relative_error, stopwatch
from mpsx._cli.bench_peer import import_onnxruntime

# The weight repeats after this many rows, so that a reference for all of it is quick to make.
# It is prime, so no tiling lines up with it.
PERIOD = 509


@dataclass(frozen=True)
class Int4Product:
    """x (m, k) times a weight (n, k) of `scale * (code - 8)`.

    Every library can hold that weight without rounding, the peers in their fastest form. mpsx
    gets it in the general form that `quantize` gives, with a scale and a minimum for each group.
    Activations are float32 on the CPU and bfloat16 on a GPU.
    """

    setup: Setup
    m: int
    k: int
    n: int
    group: int

    def __str__(self) -> str:
        return f"{self.k}x{self.n} g{self.group} M={self.m}"

    @property
    def groups(self) -> int:
        return -(-self.k // self.group)

    @property
    def nbytes(self) -> int:
        return self.n * (self.k // 2 + 4 * self.groups)

    @property
    def flops(self) -> int:
        return 2 * self.m * self.k * self.n

    @property
    def copies(self) -> range:
        return range(self.setup.copies(self.nbytes))

    @cached_property
    def x(self) -> Any:
        dtype = np.float32 if self.setup.on_cpu else ml_dtypes.bfloat16
        return np.random.default_rng(0).standard_normal((self.m, self.k)).astype(dtype)

    @cached_property
    def codes(self) -> Any:
        return np.random.default_rng(1).integers(16, size=(PERIOD, self.k), dtype=np.uint8)

    @cached_property
    def scales(self) -> Any:
        steps = np.random.default_rng(2).integers(8, 16, size=(PERIOD, self.groups))
        return (steps / 2048).astype(np.float32)

    def all_rows(self, period: Any) -> Any:
        return period[np.arange(self.n) % PERIOD]

    def dequantized(self, table: Any = None) -> Any:
        values = self.codes - 8.0 if table is None else table[self.codes]
        return values * np.repeat(self.scales, self.group, axis=1)[:, : self.k]

    def expected(self, table: Any = None) -> Any:
        return self.all_rows(self.dequantized(table) @ self.x.astype(np.float64).T).T

    def packed(self, *, even_low: bool = True) -> Any:
        """Two codes a byte, with each row padded to whole groups."""
        codes = np.pad(self.codes, ((0, 0), (0, -self.k % self.group)))
        even, odd = codes[:, ::2], codes[:, 1::2]
        return self.all_rows(even | odd << 4 if even_low else even << 4 | odd)

    def tolerance(self, precision: str = "exact") -> float:
        return 1e-5 if self.setup.on_cpu and precision == "exact" else 1e-2

    def weights(self, table: Any = None) -> list[mpsx.QuantizedArray]:
        block = (1, self.group)
        scales = self.all_rows(self.scales.astype(np.float16))
        descriptor: mpsx.QuantizationDescriptor
        if table is None:
            extras = [scales, -8 * scales]
            descriptor = mpsx.AffineQuantizationDescriptor(
                mpsx.uint4, has_min_value=True, block_shape=block
            )
        else:
            extras = [table, scales]
            descriptor = mpsx.LUTQuantizationDescriptor(
                mpsx.uint4, has_scale=True, block_shape=block
            )
        copies = self.on_device(self.packed()[:, : self.k // 2], *extras)
        return [mpsx.QuantizedArray(descriptor, *sources) for sources in copies]

    def on_device(self, packed: Any, *extras: Any) -> list[list[mpsx.NDArray]]:
        """The codes and extras of each copy of the weight, in C order."""
        arrays, device = [np.ascontiguousarray(a) for a in (packed, *extras)], self.setup.device
        copies = ([mpsx.asarray(a, device=device, copy=True) for a in arrays] for _ in self.copies)
        return [[q.view(mpsx.uint4), *rest] for q, *rest in copies]

    def activations(self) -> tuple[mpsx.NDArray, mpsx.NDArray]:
        device = self.setup.device
        out = runners.poisoned((self.m, self.n), self.x.dtype, device)
        return mpsx.asarray(self.x, device=device), out

    def linear(self, precision: Any = "exact", *, nf4: bool = False) -> Contender:
        table = None
        if nf4:
            table = mpsx.quantize(np.ones((1, 32), np.float32), "nf4").sources[1].numpy()
        x, out = self.activations()
        return runners.with_mpsx(
            self.setup,
            lambda buffer, layer: layer.encode(buffer, x, out=out),
            [mpsx.Linear(w, precision=precision, repack=True) for w in self.weights(table)],
            self.expected(table),
            self.tolerance(precision),
        )

    def never_repacked(self) -> Contender:
        """The same (N, K) arrays, as transposed views."""
        return self.quantized_matmul([[a.T for a in weight.sources] for weight in self.weights()])

    def stored_transposed(self) -> Contender:
        """(K, N) arrays, whose codes are contiguous along N."""
        codes = self.all_rows(self.codes).T
        scales = self.all_rows(self.scales.astype(np.float16)).T
        packed = codes[:, ::2] | codes[:, 1::2] << 4
        return self.quantized_matmul(self.on_device(packed, scales, -8 * scales))

    def quantized_matmul(self, weights: list[list[mpsx.NDArray]]) -> Contender:
        descriptor = mpsx.AffineQuantizationDescriptor(
            mpsx.uint4, has_min_value=True, block_shape=(self.group, 1)
        )
        product = mpsx.QuantizedMatrixMultiplication(right=descriptor)
        x, out = self.activations()
        return runners.with_mpsx(
            self.setup,
            lambda buffer, sources: product.encode(buffer, x, *sources, out=out),
            weights,
            self.expected(),
            self.tolerance(),
        )

    def onnxruntime(self, precision: str = "exact") -> Contender:
        """One session, with a MatMulNBits node for each copy of the weight."""
        onnxruntime = import_onnxruntime()
        from onnx import TensorProto, helper, numpy_helper

        packed, scales = self.packed().reshape(self.n, self.groups, -1), self.all_rows(self.scales)
        level = 0 if precision == "exact" else 4
        settings: dict[str, Any] = {"K": self.k, "N": self.n, "bits": 4, "block_size": self.group}
        nodes, outputs, constants = [], [], []
        for i in self.copies:
            nodes.append(
                helper.make_node(
                    "MatMulNBits",
                    ["x", f"codes{i}", f"scales{i}"],
                    [f"y{i}"],
                    domain="com.microsoft",
                    accuracy_level=level,
                    **settings,
                )
            )
            outputs.append(helper.make_tensor_value_info(f"y{i}", TensorProto.FLOAT, None))
            # Each copy but the last, which is checked, has its rows in another order, so that the
            # runtime cannot fold equal constants into one that stays in the cache.
            for name, values in (("codes", packed), ("scales", scales)):
                rolled = np.roll(values, self.copies[-1] - i, axis=0)
                constants.append(numpy_helper.from_array(rolled, f"{name}{i}"))
        inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, self.x.shape)]
        model = helper.make_model(
            helper.make_graph(nodes, "int4", inputs, outputs, constants),
            opset_imports=[helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)],
            ir_version=10,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = mpsx.get_num_threads()
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )
        feed = {"x": self.x}
        return Contender(
            stopwatch(lambda: session.run(None, feed), len(nodes)),
            lambda: relative_error(session.run(None, feed)[-1], self.expected()),
            self.tolerance(precision),
        )

    def torch_int4(self) -> Contender:
        torch, _ = runners.import_torch(self.setup)
        x = runners.to_torch(self.setup, self.x)
        codes = runners.to_torch(self.setup, self.packed(even_low=False))
        codes = torch._convert_weight_to_int4pack(codes, 8)
        scales = runners.to_torch(self.setup, self.all_rows(self.scales).T).bfloat16()
        scales_and_zeros = torch.stack([scales, torch.zeros_like(scales)], dim=-1)
        return runners.with_torch(
            self.setup,
            lambda weight: torch._weight_int4pack_mm(x, weight[0], self.group, weight[1]),
            [(codes.clone(), scales_and_zeros.clone()) for _ in self.copies],
            self.expected(),
            self.tolerance(),
        )

    def torch_dense(self) -> Contender:
        x = runners.to_torch(self.setup, self.x)
        period = runners.to_torch(self.setup, self.dequantized().astype(self.x.dtype))
        rows = runners.to_torch(self.setup, np.arange(self.n) % PERIOD)
        return runners.with_torch(
            self.setup,
            lambda weight: x @ weight.T,
            [period[rows] for _ in range(self.setup.copies(2 * self.n * self.k))],
            self.expected(),
            self.tolerance(),
        )

    def mlx(self) -> Contender:
        import mlx.core as mx

        x = mx.array(self.x.astype(np.float32)).astype(mx.bfloat16)
        words, scales = self.packed().view(np.uint32), self.all_rows(self.scales)
        weights = [
            [mx.array(words), *(mx.array(each).astype(x.dtype) for each in (scales, -8 * scales))]
            for _ in self.copies
        ]
        return runners.with_mlx(
            self.setup,
            lambda weight: mx.quantized_matmul(x, *weight, group_size=self.group, bits=4),
            weights,
            self.expected(),
            self.tolerance(),
        )
