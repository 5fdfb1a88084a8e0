"""Ray workers on one machine, all reading one copy of an int4 weight in Ray's object store."""

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import mpsx


def project(linear: mpsx.Linear, x: np.ndarray) -> tuple[np.ndarray, int]:
    """The product, and the bytes that this worker has had to allocate for the weight."""
    cpu = mpsx.device("cpu")
    allocated = cpu.allocated_bytes
    return linear(mpsx.asarray(x, device=cpu)).numpy(), allocated


def start_private_ray(home: str) -> Any:
    """Starts Ray so that it talks to nothing beyond this machine's loopback address."""
    # With no cluster description at home, Ray asks the clouds' metadata servers where it is, even
    # with usage statistics off. It asks about TPUs too, unless it is told their number.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(HOME=home, RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray  # which reads the environment as it loads

    resources = {"num_cpus": 2, "num_gpus": 0, "resources": {"TPU": 0}}
    ray.init("local", include_dashboard=False, object_store_memory=100 * 2**20, **resources)
    return ray


def main() -> None:
    rng = np.random.default_rng(0)
    weight = mpsx.quantize(rng.standard_normal((2048, 1024), np.float32), device="cpu")
    batches = rng.standard_normal((4, 8, 1024), np.float32)
    with tempfile.TemporaryDirectory() as home:
        ray = start_private_ray(home)
        shared = ray.put(mpsx.Linear(weight))
        results = ray.get([ray.remote(project).remote(shared, x) for x in batches])
        products, allocated = np.stack([y for y, _ in results]), max(n for _, n in results)
        ray.shutdown()
    expected = batches @ weight.dequantize().numpy().T
    error = np.linalg.norm(products - expected) / np.linalg.norm(expected)
    print(f"error {error:.1e}; a worker copied {allocated} of the weight's {weight.nbytes} bytes")


if __name__ == "__main__":
    main()
