"""Temporaries between convolutions lie channels-last, whatever views of them the model takes."""

import random

import numpy as np
import pytest

import mpsx
from mpsx import nn

CHANNELS = 16


def noise(device, *shape, scale=1.0):
    values = np.random.default_rng(shape).standard_normal(shape, np.float32) * np.float32(scale)
    return mpsx.asarray(values, device=device)


def convolve(x, size=1, kind=nn.Conv2d, **settings):
    weight = noise(x.device, CHANNELS, x.shape[1], size, size, scale=0.25 / size)
    return kind(weight, padding=(size - 1) // 2, **settings)(x)


def upsample(x):
    images, channels, height, width = x.shape
    spread = mpsx.broadcast_to(x[:, :, :, None, :, None], (images, channels, height, 2, width, 2))
    return mpsx.reshape(spread, (images, channels, 2 * height, 2 * width))


def shuffle(x):
    halves = mpsx.reshape(x, (len(x), 2, -1, *x.shape[2:]))
    return mpsx.reshape(halves.transpose((0, 2, 1, 3, 4)), x.shape)


def overwrite_a_corner(x):
    x = x.copy()
    x[:, 3:, :2, 1:] = 0.5
    return x


def shift_flat(x):
    """Its views carry from pixels into channels."""
    return mpsx.reshape(mpsx.roll(mpsx.reshape(x, (-1,)), 5), x.shape)


TURNED = {
    "residual": lambda x: nn.ReLU()(convolve(x, 3) + x),
    "activation": lambda x: x * mpsx.tanh(x),
    "pooling": nn.MaxPool2d(3, 1, 1),
    "gate": lambda x: x * mpsx.tanh(mpsx.mean(x, axis=(2, 3), keepdims=True)),
    "norm of channels": lambda x: x - mpsx.mean(x, axis=1, keepdims=True),
    "concat": lambda x: convolve(mpsx.concat([x, convolve(x)], axis=1)),
    "split": lambda x: convolve(x[:, 8:]) + convolve(x[:, 1::2]),
    "flip": lambda x: mpsx.flip(x, axis=(1, 3)),
    "stride": lambda x: x[:, :, ::2, 1:],
    "turn": lambda x: x.mT,
    "upsample": upsample,
    "shuffle": shuffle,
    "transposed": lambda x: convolve(x, 4, nn.ConvTranspose2d, stride=2),
    "write": overwrite_a_corner,
    "cast": lambda x: mpsx.astype(x > 0, "float32") * x,
}
KEPT = {
    "softmax": nn.Softmax(1),
    "group norm": nn.GroupNorm(4),
    "flat shift": shift_flat,
}


def check(function, x):
    compiled = mpsx.compile(function)
    np.testing.assert_allclose(compiled(x).numpy(), function(x).numpy(), 1e-4, 1e-4)
    return [line for line in compiled.explain(x).splitlines() if "convolution" in line]


@pytest.mark.parametrize("name", [*TURNED, *KEPT])
def test_a_layer_between_convolutions(device, name):
    layer = (TURNED | KEPT)[name]
    lines = check(lambda x: convolve(layer(convolve(x))), noise(device, 2, 3, 5, 6))
    assert ("channels last" in lines[0]) == (name in TURNED)
    assert "channels last" not in lines[-1]


def test_images_that_lead_to_no_convolution_stay(device):
    (line,) = check(lambda x: mpsx.tanh(convolve(x)), noise(device, 2, 3, 5, 6))
    assert "channels last" not in line


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    pick = random.Random(seed)
    layers = pick.choices([*TURNED.values(), *KEPT.values(), *[convolve] * 6], k=6)
    skipped = pick.randrange(6)

    def network(x):
        seen = [convolve(x)]
        for layer in layers:
            seen.append(layer(seen[-1]) if 2 <= min(seen[-1].shape[2:]) <= 20 else seen[-1])
        return convolve(seen[-1]) + mpsx.mean(seen[skipped])

    shape = (pick.randint(1, 3), 3, pick.randint(2, 7), pick.randint(2, 7))
    assert len(check(network, noise("cpu", *shape))) >= 2
