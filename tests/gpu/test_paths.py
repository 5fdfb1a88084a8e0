"""Problems sized and laid out to reach each path of the planner and its kernels.

The conformance cases are too small for a thread to take several items, or for work to be sliced.
"""

from dataclasses import replace

import pytest

from mpsx._conformance import arrays, gradients, nn, normalizing
from mpsx._conformance.case import Case
from mpsx._conformance.codes import INT4, INT8, NF4, PER_ROW, SYMMETRIC, Coding
from mpsx._conformance.functions import FUNCTIONS
from mpsx._conformance.matmul import matmul
from mpsx._conformance.operand import TRANSPOSED, WHOLE, Layout
from mpsx._conformance.quantized import dequantize, quantized_matmul
from mpsx._conformance.windows import CHANNELS_LAST

ODD = Layout(offset=1)
PADDED = Layout(row_padding=16)
# Groups of 16 are too small for CUDA's own kernels, so it runs the portable ones too.
PACKED = {
    "q4": replace(INT4, group=16, zero_point=True),
    "q8": replace(INT8, group=16, zero_point=True, across=2, floats="bfloat16"),
    "lut4": replace(NF4, group=16),
    "lut8": Coding("uint8", group=48, table="scaled", floats="float32"),
}


def copies():
    for dtype in ("uint8", "float16", "float32", "int64"):
        yield "copy", arrays.identity, dict(shape=(130, 517), dtype=dtype, layout=PADDED)
        kernel = "move_elements" if dtype == "int64" else "transpose"
        yield kernel, arrays.identity, dict(shape=(2, 70, 131), dtype=dtype, layout=TRANSPOSED)
    yield "copy", arrays.identity, dict(shape=(130, 1040), layout=PADDED)
    yield "copy", arrays.identity, dict(shape=(70, 1026), out_dtype="float16", layout=PADDED)
    yield "copy", arrays.identity, dict(shape=(9, 64), dtype="int4", layout=PADDED)
    yield (
        "transpose",
        arrays.identity,
        dict(shape=(70, 65), out_dtype="bfloat16", layout=TRANSPOSED),
    )
    yield "convert", arrays.identity, dict(shape=(130, 258), dtype="int16", out_dtype="int4")
    yield "convert", arrays.identity, dict(shape=(130, 257), dtype="int16", out_dtype="int8")
    for offset in (1, 2, 3, 4):
        yield (
            "copy",
            arrays.identity,
            dict(shape=(40, 531), dtype="uint8", layout=Layout(guarded=False, row_padding=offset)),
        )

    pad = dict(shape=(120, 600), before=(3, 8), after=(2, 16))
    for dtype in ("uint8", "float16", "float32"):
        yield "pad", arrays.pad, dict(pad, dtype=dtype)
        yield "pad", arrays.pad, dict(pad, dtype=dtype, before=(1, 67), mode="MIRROR")
    yield "pad", arrays.pad, dict(pad, per_channel=True)
    yield (
        "move_elements",
        arrays.pad,
        dict(shape=(30, 40, 8), before=(2, 50, 0), after=(1, 3, 0), mode="CLAMP"),
    )
    yield (
        "pad",
        arrays.pad,
        dict(shape=(4, 6, 8), before=(2, 1, 0), after=(1, 3, 0), per_channel=True),
    )


def indexing():
    yield "gather", arrays.gather, dict(shape=(50, 1024), indices=(130,))
    yield "gather", arrays.gather, dict(shape=(3, 50, 259), indices=(60,), axis=1, dtype="float16")
    yield "flag_repeats", nn.scatter, dict(shape=(2, 900, 12), count=2500, dim=1)
    yield "scatter", nn.scatter, dict(shape=(5, 9000), count=16, out_dtype="bfloat16")
    yield "merge_indices", gradients.gather_gradient, dict(shape=(900, 5), indices=(2500,))
    yield (
        "gather_gradient",
        gradients.gather_gradient,
        dict(shape=(130, 1030), indices=(90,), accumulate=True),
    )


def dense_products():
    for dtype in ("float32", "bfloat16"):
        # cuBLAS takes no reversed views.
        common = dict(dtype=dtype, out_layout=Layout(step=-1))
        weights = dict(common, b_layout=TRANSPOSED)
        yield "gemv", matmul, dict(weights, a=(1, 1100), b=(1100, 37), c=(37,))
        yield "gemv", matmul, dict(common, a=(2, 70, 301), b=(301,))
        yield "few_rows", matmul, dict(weights, a=(2, 11, 520), b=(2, 520, 37))
        yield "matmul_finish", matmul, dict(weights, a=(3, 17000), b=(17000, 2), c=(2,), beta=2.0)
        yield "axpy", matmul, dict(common, a=(1, 300), b=(300, 131))
        yield "few_rows_axpy", matmul, dict(common, a=(2, 6, 403), b=(2, 403, 200), c=(200,))
        yield "matmul_tiled", matmul, dict(weights, a=(70, 600), b=(600, 67), alpha=0.5)
        yield "matmul_tiled", matmul, dict(common, a=(2, 72, 41), b=(41, 72), a_layout=TRANSPOSED)
    # With too many tiles to slice k, a threadgroup stages more than one part of `a`.
    many = dict(a=(67, 13, 1030), b=(67, 1030, 32), out_layout=Layout(step=-1))
    yield "few_rows_axpy", matmul, many
    yield (
        "matmul_small",
        matmul,
        dict(a=(3, 2, 50, 3, 5), b=(3, 1, 50, 5, 2), a_layout=Layout(step=2)),
    )


def quantized_products():
    for name, coding in PACKED.items():
        for kernel, rows in (("gemv", 1), ("few_rows", 11), ("matmul_tiled", 67)):
            for k, dtype in ((1056, "bfloat16"), (104, "float32"), (77, "float16")):
                problem = dict(a=(rows, k), b=(k, 35), right=coding, dtype=dtype)
                yield f"{name}_{kernel}", quantized_matmul, problem
    q4 = dict(right=PACKED["q4"])
    yield "matmul_finish", quantized_matmul, dict(q4, a=(1, 33000), b=(33000, 3))
    yield "q4_gemv", quantized_matmul, dict(q4, a=(1, 64), b=(64, 4500), a_layout=ODD)
    yield "q4_few_rows", quantized_matmul, dict(q4, a=(3, 2, 64), b=(3, 64, 9))
    for kernel, rows in (("usual_q4_gemv", 1), ("usual_q4_few_rows", 7)):
        for coding in (INT4, replace(SYMMETRIC, floats="bfloat16"), Coding("int4")):
            problem = dict(a=(rows, 1048), b=(1048, 35), right=replace(coding, group=16))
            yield (
                kernel,
                quantized_matmul,
                dict(problem, b_layout=Layout(transposed=True, row_padding=8)),
            )
    for name, coding in PACKED.items():
        for kernel, rows in (
            ("banded_axpy", 1),
            ("banded_few_rows_axpy", 6),
            ("matmul_tiled_across", 70),
        ):
            for k, n, dtype in ((1109, 272, "bfloat16"), (40, 77, "float32")):
                problem = dict(a=(rows, k), b=(k, n), right=replace(coding, across=1), dtype=dtype)
                yield f"{name}_{kernel}", quantized_matmul, dict(problem, b_layout=WHOLE)
        for kernel, rows in (("axpy", 1), ("few_rows_axpy", 6), ("matmul_tiled_across", 64)):
            for k, n, dtype in ((301, 528, "float16"), (7, 77, "float32")):
                right = replace(coding, group=1, across=16)
                problem = dict(a=(rows, k), b=(k, n), right=right, dtype=dtype)
                yield f"{name}_{kernel}", quantized_matmul, dict(problem, b_layout=WHOLE)
    for coding in (SYMMETRIC, replace(INT4, group=PER_ROW), Coding(table="shared")):
        kernel = "lut4_banded_few_rows_axpy" if coding.table else "q4_banded_few_rows_axpy"
        problem = dict(a=(2, 13, 70), b=(70, 44), right=coding, a_layout=Layout(step=-1))
        yield kernel, quantized_matmul, dict(problem, b_layout=Layout(outer_step=-1))
    general = "codebook_matmul_tiled"
    yield general, quantized_matmul, dict(q4, a=(70, 200), b=(200, 67), left=NF4, b_layout=WHOLE)
    vectors = Coding(table="shared", vector_axis=0, vector_length=2)
    yield general, quantized_matmul, dict(a=(4, 3, 3, 2, 8), b=(4, 3, 3, 8, 6), right=vectors)


def dequantizing():
    codings = {
        "q4": SYMMETRIC,
        "q8": PACKED["q8"],
        "lut4": Coding(table="shared"),
        "lut8": Coding("uint8", table="shared"),
    }
    for name, coding in codings.items():
        for dtype, shape in (("float32", (2, 65, 520)), ("float16", (130, 1061))):
            if coding.across == 1 or len(shape) == 2:
                yield (
                    f"{name}_dequantize",
                    dequantize,
                    dict(shape=shape, coding=coding, out_dtype=dtype),
                )
    for coding in (PACKED["q4"], replace(INT8, group=16, zero_point=True), SYMMETRIC):
        for dtype, shape in (("float32", (67, 520)), ("float16", (64, 24))):
            yield (
                "dequantize_bands",
                dequantize,
                dict(shape=shape, coding=coding, axis=0, out_dtype=dtype),
            )
    yield "dequantize", dequantize, dict(shape=(130, 260), coding=replace(INT4, group=5))
    yield (
        "dequantize",
        dequantize,
        dict(
            shape=(2, 3, 2, 3, 4, 6),
            coding=replace(INT4, group=3, across=2),
            layout=Layout(fortran=True),
        ),
    )
    for dtype, floats, length in (
        ("uint4", "float16", 2),
        ("uint8", "bfloat16", 4),
        ("uint8", "float32", 4),
    ):
        for table in ("shared", "blocked"):
            coding = Coding(
                dtype, PER_ROW, floats=floats, table=table, vector_axis=-1, vector_length=length
            )
            yield "look_up_vectors", dequantize, dict(shape=(2, 35, 1028), coding=coding)
    for bits in (4, 8):
        for group, across, floats, columns in (
            (PER_ROW, 1, "float16", 1061),
            (PER_ROW, 4, "float32", 520),
            (16, 1, "bfloat16", 80),
        ):
            coding = Coding(f"uint{bits}", group, across, floats, table="blocked")
            problem = dict(shape=(68, columns), coding=coding)
            yield f"lut{bits}_tables_dequantize", dequantize, problem
    yield "lut4_dequantize", nn.embedding, dict(shape=(20, 1024), indices=(130,), coding=NF4)


def layers():
    yield (
        "generated_elementwise",
        nn.elementwise,
        dict(function="swiglu", a=(70, 1026), b=(1026,), dtype="bfloat16"),
    )
    yield (
        "generated_elementwise",
        nn.elementwise,
        dict(function="multiply", a=(70, 500), b=(70, 1), dtype="int16"),
    )
    yield "rope", nn.rope, dict(shape=(8, 60, 128), positions=(60,), dims=96, in_place=True)
    for a, b in (
        ((1,), (30, 1100)),
        ((70,), (900, 70)),
        ((3, 1, 1), (3, 90, 100)),
        ((40, 1), (40, 9)),
    ):
        yield (
            "generated_reduce",
            gradients.binary_gradient,
            dict(a=a, b=b, function="Multiply", side="Primary", accumulate=True),
        )
    for stage, shape in (("_finish", (2, 13000)), ("", (2, 9000)), ("", (9, 1000)), ("", (70, 20))):
        yield (
            f"rms_norm{stage}",
            nn.norm,
            dict(name="RMSNorm", shape=shape, dtype="bfloat16", in_place=True),
        )
        yield (
            f"layer_norm{stage}",
            nn.norm,
            dict(name="LayerNorm", shape=shape, parameters=2, mean=3),
        )
        yield f"softmax{stage}", nn.softmax, dict(shape=shape)
    # The last slice is one element, which most rows mask.
    yield "softmax_finish", nn.softmax, dict(shape=(6, 12289), masked=True, in_place=True)
    yield "softmax", nn.softmax, dict(shape=(40, 70), dim=0)
    yield "argmax_finish", nn.argmax, dict(shape=(2, 20000), among=tuple(range(3000)))
    yield "argmax_finish", nn.argmax, dict(shape=(50, 70), dim=0, among=tuple(range(20)))
    for dtype in ("float16", "bfloat16"):
        kind = {"float16": "f16", "bfloat16": "bf16"}[dtype]
        for shape in ((8200, 8), (86, 776), (9, 8192)):
            halves = dict(shape=shape, dtype=dtype)
            yield f"softmax_{kind}", nn.softmax, dict(halves, masked=True, in_place=True)
            yield f"rms_norm_{kind}", nn.norm, dict(halves, name="RMSNorm", parameters=1)
            yield (
                f"layer_norm_{kind}",
                nn.norm,
                dict(halves, name="LayerNorm", parameters=2, mean=3),
            )
        for name in ("swiglu", "gelu"):
            b = (776,) if FUNCTIONS[name].is_binary else None
            yield (
                "generated_elementwise",
                nn.elementwise,
                dict(function=name, a=(86, 776), b=b, dtype=dtype, layout=PADDED),
            )


def large_arrays():
    for dtype in ("uint8", "bfloat16", "float32", "int64"):
        planes = dict(shape=(2, 180_001, 3), dtype=dtype, layout=TRANSPOSED)
        yield "generated_elementwise", arrays.identity, planes
    columns = dict(shape=(1100, 4000), dim=0)
    yield "generated_reduce", nn.softmax, dict(columns, dtype="float16")
    yield "generated_reduce", normalizing.log_softmax, columns
    columns = dict(shape=(3, 40, 35_001), layout=TRANSPOSED, mean=1000.0)
    yield "generated_reduce", nn.norm, dict(columns, name="LayerNorm", parameters=2)
    images = dict(shape=(3, 40, 190, 187), layout=CHANNELS_LAST, out_layout=CHANNELS_LAST)
    yield "generated_reduce", normalizing.group_norm, dict(images, groups=8, mean=1000.0)


def paths():
    parts = (copies, indexing, dense_products, quantized_products, dequantizing, layers)
    for part in (*parts, large_arrays):
        marks = [pytest.mark.slow] if part is large_arrays else []
        for number, (kernel, build, arguments) in enumerate(part()):
            name = f"{part.__name__}-{number}-{kernel}"
            case = Case(name, kernel, build, (arguments,))
            yield pytest.param(kernel, case, id=name, marks=marks)


@pytest.mark.parametrize(("kernel", "case"), list(paths()))
def test_path(device, kernel, case):
    if device.kind == "cpu":
        pytest.skip("the CPU runs no GPU kernel")
    ran = case.run(device)
    if not all(name.startswith("portable_") for name in ran):
        pytest.skip("this device has a kernel of its own for the problem")
    assert f"portable_{kernel}" in ran
