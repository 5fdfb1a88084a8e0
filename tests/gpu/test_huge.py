"""More rows than 32 bits count, which takes 64-bit division and a grid of several rows."""

import numpy as np
import pytest

import mpsx
from mpsx import nn

SIDE = 46400  # its square is over 2^31


@pytest.mark.slow
def test_rows_past_31_bits(device):
    if device.kind != "cuda":
        pytest.skip("needs a real GPU with 9 GB free")
    a, b = np.random.default_rng(0).integers(256, size=(2, SIDE, 2), dtype=np.uint8)
    total = nn.Add(device=device)(a[:, None], b[None])
    flipped = mpsx.Identity()(total[::-1, :, ::-1])
    for row in (0, 1, SIDE // 2, 2**31 // SIDE, SIDE - 2, SIDE - 1):
        np.testing.assert_array_equal(total[row].numpy(), a[row] + b)
        np.testing.assert_array_equal(flipped[row].numpy(), (a[-1 - row] + b)[:, ::-1])
