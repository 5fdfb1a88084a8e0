"""Linear layers with 4-bit weights, exact beside exact and rounded beside rounded."""

from collections.abc import Callable, Iterator
from functools import partial

from bench.harness import OURS, Contender, Row, Setup
from bench.int4_product import Int4Product

Contenders = dict[str, Callable[[], Contender]]


def row(name: str, product: Int4Product, contenders: Contenders, targets: dict[str, float]) -> Row:
    """One row is bound by memory, and many by arithmetic."""
    if product.m < 32:
        return Row(name, contenders, targets, nbytes=product.nbytes)
    return Row(name, contenders, targets, flops=product.flops)


def gpu_peers(product: Int4Product) -> Contenders:
    peers: Contenders = {"torch int4": product.torch_int4, "torch dense": product.torch_dense}
    if product.setup.device.kind == "metal":
        peers["mlx"] = product.mlx
    return peers


def cpu_rows(setup: Setup) -> Iterator[Row]:
    for m, exact_target, fast_target in ((1, 4, 1.25), (8, 2, 1.1), (128, 1.1, 1.1)):
        product = Int4Product(setup, m, 4096, 4096, 32)
        for precision, target in (("exact", exact_target), ("fast", fast_target)):
            contenders: Contenders = {
                OURS: partial(product.linear, precision),
                "onnxruntime": partial(product.onnxruntime, precision),
            }
            yield row(f"{product} {precision}", product, contenders, {"onnxruntime": target})


def gpu_rows(setup: Setup) -> Iterator[Row]:
    for m, peer, target in (
        (1, "torch int4", 1.2),
        (16, "torch dense", 2),
        (128, "torch dense", 0.8),
    ):
        for k, n in ((4096, 14336), (8192, 28672)):
            product = Int4Product(setup, m, k, n, 128)
            contenders = {OURS: product.linear, **gpu_peers(product)}
            yield row(f"{product} exact", product, contenders, {peer: target})


def rows(setup: Setup) -> Iterator[Row]:
    yield from cpu_rows(setup) if setup.on_cpu else gpu_rows(setup)
    product = Int4Product(setup, 1, 4096, *((4096, 32) if setup.on_cpu else (14336, 128)))
    yield row(
        f"never repacked, {product}",
        product,
        {OURS: product.never_repacked, "Linear(repack=True)": product.linear},
        {"Linear(repack=True)": 1 / 1.3},
    )
    yield row(
        f"stored (K, N), {product}",
        product,
        {OURS: product.stored_transposed, "Linear(repack=True)": product.linear},
        {},
    )
    yield row(
        f"nf4, {product}",
        product,
        {OURS: partial(product.linear, nf4=True), "our affine int4": product.linear},
        {} if setup.on_cpu else {"our affine int4": 0.8},
    )
