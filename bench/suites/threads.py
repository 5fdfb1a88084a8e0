"""How the CPU's int4 product scales, up to four times as many threads as the default."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import mpsx
from bench.harness import OURS, Contender, Row, Setup
from bench.int4_product import Int4Product


def on_threads(product: Int4Product, count: int) -> Contender:
    contender = product.linear("fast")

    def sample() -> float:
        default = mpsx.get_num_threads()
        mpsx.set_num_threads(count)
        try:
            contender.sample()  # starts the workers
            return contender.sample()
        finally:
            mpsx.set_num_threads(default)

    return replace(contender, sample=sample)


def rows(setup: Setup) -> Iterator[Row]:
    if not setup.on_cpu:
        return
    most = 4 * mpsx.get_num_threads()
    for m in (1, 32):
        product = Int4Product(setup, m, 4096, 4096, 32)
        for count in (2**power for power in range(1, most.bit_length())):
            yield Row(
                f"{count} threads, {product} fast",
                {
                    OURS: partial(on_threads, product, count),
                    "1 thread": partial(on_threads, product, 1),
                },
                curve=(f"threads, M={m}", count),
            )
