"""The int4 product at sizes next to the usual ones, where a cliff would show. Best plotted."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from bench.harness import OURS, Row, Setup
from bench.int4_product import Int4Product
from bench.suites.int4 import Contenders


def rows(setup: Setup) -> Iterator[Row]:
    usual = Int4Product(setup, 1, 4096, 4096, 32 if setup.on_cpu else 128)
    for variable, values in (
        ("m", (1, 2, 3, 4, 5, 8, 9, 12, 16, 17, 24, 32)),
        ("n", (4032, 4095, 4096, 4097, 4303)),
        ("k", (3968, 4096, 4160, 4304, 4352)),
        ("group", (32, 64, 128, 256)),
    ):
        for value in values:
            product = replace(usual, **{variable: value})
            contenders: Contenders = {OURS: product.linear}
            if setup.on_cpu:
                contenders["onnxruntime"] = product.onnxruntime
                contenders["mpsx fast"] = partial(product.linear, "fast")
                contenders["onnxruntime fast"] = partial(product.onnxruntime, "fast")
            else:
                contenders["torch dense"] = product.torch_dense
            name = variable if variable == "group" else variable.upper()
            yield Row(f"{name} varies, {product}", contenders, curve=(name, value))
