"""The matrix units are used only where they lay out a tile as the kernels assume."""

import pytest

from .support import python

PRODUCTS = """
import numpy as np, mpsx
from mpsx._conformance.attention import attention
from mpsx._conformance.matmul import matmul
from mpsx._conformance.problem import verify
gpu, rng = mpsx.device("metal"), np.random.default_rng(0)
assert verify(matmul(rng, (40, 70), (70, 50)), gpu) == {"portable_matmul_tiled"}
print(gpu.details["matrix units"], *verify(attention(rng, queries=20, keys=20), gpu))
"""


@pytest.mark.parametrize(
    ("family", "fault", "printed"),
    [
        (7, "", "yes portable_usual_attention_mma_f32_32"),
        (7, "other_matrix_layout", "no portable_attention"),
        (5, "", "no portable_attention"),
    ],
)
def test_results_are_right_whatever_the_probe_finds(standin, family, fault, printed):
    gpu = {"MPSX_STANDIN_FAMILY": family, "MPSX_STANDIN_FAULTS": fault}
    child = python("-c", PRODUCTS, MPSX_METAL_KERNELS="portable", **gpu)
    assert child.stdout.strip() == printed, child.stderr


PROMPTS = """
from tests.llm import small
from tests.standin import hooks
model = small.model("metal")
compiled = hooks.counter("libraries")
for length in (2, 4, 12, 20, 40):
    list(model.generate(small.IDS[:length], 1))
print(compiled > 5, hooks.counter("libraries") - compiled)
"""


def test_a_loaded_model_compiles_nothing_for_a_prompt(standin):
    child = python("-c", PROMPTS)
    assert child.stdout.split() == ["True", "0"], child.stderr
