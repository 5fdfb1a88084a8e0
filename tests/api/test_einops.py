"""einops takes NDArrays, through the Array API."""

import numpy as np
import pytest

import mpsx

einops = pytest.importorskip("einops.array_api")

X = np.random.default_rng(0).standard_normal((2, 4, 6, 3), np.float32)
CALLS = {
    "view": lambda x: einops.rearrange(x, "b h w c -> b c h w"),
    "patches": lambda x: einops.rearrange(x, "b (h p) (w q) c -> b (h w) (p q c)", p=2, q=3),
    "list": lambda x: einops.rearrange([x, x], "n b h w c -> b h (n w) c"),
    "mean": lambda x: einops.reduce(x, "b h w c -> b c", "mean"),
    "pool": lambda x: einops.reduce(x, "b (h 2) (w 2) c -> b h w c", "max"),
    "repeat": lambda x: einops.repeat(x, "b h w c -> b (h 2) w c k", k=3),
    "pack": lambda x: einops.pack([x, x[:, 0]], "b * c")[0],
    "unpack": lambda x: einops.unpack(x, [(1,), (3,)], "b * w c")[1],
}


@pytest.mark.skipif(not hasattr(X, "__array_namespace__"), reason="NumPy 1 has no Array API")
@pytest.mark.parametrize("name", CALLS)
def test_einops_gives_what_it_gives_for_numpy(device, name):
    got = CALLS[name](mpsx.asarray(X, device=device))
    assert got.device is device
    np.testing.assert_allclose(got.numpy(), CALLS[name](X), atol=1e-6, strict=True)
