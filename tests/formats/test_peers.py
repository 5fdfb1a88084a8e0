"""Each format against its own project's quantizer and dequantizer."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from mpsx import formats
from tests.formats import packing
from tests.formats.packing import assert_same

WEIGHT = np.random.default_rng(0).standard_normal((160, 256), np.float32)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.compiler.set_stance("force_eager"):  # bitsandbytes would compile for half a minute
        yield torch


def module_of(package, file):
    """One file alone, since these packages as a whole import only beside an old transformers."""
    found = importlib.util.find_spec(package) or pytest.skip(f"{package} is not installed")
    spec = importlib.util.spec_from_file_location("peer", Path(found.origin).parent / file)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize(("bits", "group"), [(4, 32), (4, 64), (8, 128)])
def test_mlx(tmp_path, dtype, bits, group):
    mx = pytest.importorskip("mlx.core")
    settings = {"group_size": group, "bits": bits}
    parts = mx.quantize(mx.array(WEIGHT).astype(getattr(mx, dtype)), **settings)
    widened = (part.astype(mx.float32) for part in parts[1:])
    expected = np.array(mx.dequantize(parts[0], *widened, **settings))
    assert_same(formats.from_mlx(*parts, bits=bits), expected)

    tensors = dict(zip(("up.weight", "up.scales", "up.biases"), parts, strict=True))
    mx.save_safetensors(str(tmp_path / "model.safetensors"), tensors, {"format": "mlx"})
    (tmp_path / "config.json").write_text(json.dumps({"quantization": settings}))
    assert_same(formats.load(tmp_path)["up.weight"], expected)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("shape", "kind", "storage"),
    [
        ((160, 256), "nf4", "uint8"),
        ((160, 256), "nf4", "bfloat16"),
        ((160, 256), "fp4", "uint8"),
        ((7, 96), "nf4", "uint8"),
        ((5, 33), "nf4", "uint8"),
    ],
)
def test_bitsandbytes(tmp_path, torch, shape, kind, storage, nested):
    bnb = pytest.importorskip("bitsandbytes")
    from safetensors.torch import save_file

    layer = bnb.nn.Linear4bit(
        *shape[::-1],
        bias=False,
        quant_type=kind,
        compress_statistics=nested,
        quant_storage=getattr(torch, storage),
    )
    layer.load_state_dict({"weight": torch.tensor(WEIGHT[: shape[0], : shape[1]])})
    packed, state = layer.to("cpu").weight.data, layer.weight.quant_state
    expected = bnb.functional.dequantize_4bit(packed, state).numpy()
    assert_same(formats.from_bitsandbytes(packed, state.as_dict()), expected)

    save_file(layer.state_dict(prefix="up."), tmp_path / "model.safetensors")
    weights = formats.load(tmp_path)
    assert list(weights) == ["up.weight"]
    assert_same(weights["up.weight"], expected)


def test_autoawq(torch):
    peer = module_of("awq", "utils/packing_utils.py")
    tensors = {name: torch.tensor(values) for name, values in packing.awq()[0].items()}
    expected = peer.dequantize_gemm(
        tensors["qweight"], tensors["qzeros"], tensors["scales"].float(), 4, 32
    )
    assert_same(formats.from_awq(**tensors), expected.numpy().T)


@pytest.mark.parametrize("act_order", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_autogptq(torch, bits, act_order):
    peer = module_of("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")
    rows, columns = WEIGHT.shape
    source = torch.nn.Linear(columns, rows, bias=False)
    source.weight.data = torch.tensor(WEIGHT).clamp(-2, 2)
    random = torch.Generator().manual_seed(0)
    scales = (torch.rand(rows, columns // 64, generator=random) + 7).half().float() / 2**bits
    zeros = 2 ** (bits - 1) + torch.randint(-2, 3, scales.shape, generator=random).float()
    order = torch.randperm(columns, generator=random) if act_order else torch.arange(columns)
    layer = peer.QuantLinear(bits, 64, columns, rows, bias=False)
    layer.pack(source, scales, zeros, (order // 64).int())

    weight = formats.from_gptq(layer.qweight, layer.qzeros, layer.scales, layer.g_idx, bits=bits)
    layer.scales = layer.scales.float()
    assert_same(weight, layer(torch.eye(columns)).numpy().T)
    assert np.abs(weight.dequantize().numpy() - source.weight.data.numpy()).max() <= 4.01 / 2**bits
