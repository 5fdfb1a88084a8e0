"""Sharing one copy of a weight between processes."""

import importlib.util
import mmap
import multiprocessing
import pickle
import re
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpsx

X = np.ones((1, 64), np.float32)


def project(data, paths):
    buffers = []
    for path in paths:
        with open(path, "rb") as file:
            buffers.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    linear, cpu = pickle.loads(data, buffers=buffers), mpsx.device("cpu")
    allocated = cpu.allocated_bytes
    return linear(mpsx.asarray(X, device=cpu)), allocated


def test_a_spawned_worker_maps_the_weight(tmp_path):
    weight = mpsx.quantize(np.random.default_rng(0).standard_normal((8, 64)), device="cpu")
    buffers = []
    data = pickle.dumps(mpsx.Linear(weight), 5, buffer_callback=buffers.append)
    paths = [tmp_path / str(index) for index in range(len(buffers))]
    for path, buffer in zip(paths, buffers, strict=True):
        path.write_bytes(buffer)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result, allocated = pool.submit(project, data, paths).result()
    assert allocated == 0
    assert_allclose(result.numpy(), X @ weight.dequantize().numpy().T, atol=1e-4)


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="ray is not installed")
def test_ray_workers_share_the_weight(examples, python):
    printed = python(examples / "ray_workers.py")
    error, copied = re.search(r"error (\S+); a worker copied (\d+) ", printed).groups()
    assert float(error) < 1e-5
    assert int(copied) == 0
