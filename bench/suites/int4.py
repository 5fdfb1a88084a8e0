"""Linear layers with 4-bit weights, exact beside exact and rounded beside rounded."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.harness import OURS, Contender, Row, Setup
from bench.int4_product import Int4Product

Contenders = dict[str, Callable[[], Contender]]


def row(name: str, product: Int4Product, contenders: Contenders) -> Row:
    """One row is bound by memory, and many by arithmetic."""
    if product.m < 32:
        return Row(name, contenders, nbytes=product.nbytes)
    return Row(name, contenders, flops=product.flops)


def stored_transposed(product: Int4Product) -> Row:
    contenders: Contenders = {
        OURS: product.stored_transposed,
        "Linear(repack=True)": product.linear,
    }
    return row(f"stored (K, N), {product}", product, contenders)


def gpu_peers(product: Int4Product) -> Contenders:
    peers: Contenders = {"torch int4": product.torch_int4, "torch dense": product.torch_dense}
    if product.setup.device.kind == "metal":
        peers["mlx"] = product.mlx
    return peers


def cpu_rows(setup: Setup) -> Iterator[Row]:
    for m in (1, 8, 128):
        product = Int4Product(setup, m, 4096, 4096, 32)
        for precision in ("exact", "fast"):
            contenders: Contenders = {
                OURS: partial(product.linear, precision),
                "onnxruntime": partial(product.onnxruntime, precision),
            }
            yield row(f"{product} {precision}", product, contenders)


def gpu_rows(setup: Setup) -> Iterator[Row]:
    for m in (1, 16, 128):
        for k, n in ((4096, 14336), (8192, 28672)):
            product = Int4Product(setup, m, k, n, 128)
            contenders = {OURS: product.linear, **gpu_peers(product)}
            yield row(f"{product} exact", product, contenders)
    for m in (32, 64, 256, 512, 2048):
        product = Int4Product(setup, m, 4096, 14336, 128)
        contenders = {OURS: product.linear, "torch dense": product.torch_dense}
        yield row(f"{product} exact", product, contenders)
    yield from (stored_transposed(Int4Product(setup, m, 4096, 14336, 128)) for m in (8, 512))


def rows(setup: Setup) -> Iterator[Row]:
    yield from cpu_rows(setup) if setup.on_cpu else gpu_rows(setup)
    product = Int4Product(setup, 1, 4096, *((4096, 32) if setup.on_cpu else (14336, 128)))
    yield row(
        f"never repacked, {product}",
        product,
        {OURS: product.never_repacked, "Linear(repack=True)": product.linear},
    )
    yield stored_transposed(product)
    yield row(
        f"nf4, {product}",
        product,
        {OURS: partial(product.linear, nf4=True), "our affine int4": product.linear},
    )
