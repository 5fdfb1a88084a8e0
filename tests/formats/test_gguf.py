"""GGUF, against the gguf package's own writer and dequantizer."""

import gguf
import numpy as np
import pytest

import mpsx
from mpsx import formats
from tests.formats.packing import assert_same, write_gguf

Type = gguf.GGMLQuantizationType
WEIGHT = np.random.default_rng(0).standard_normal((6, 64), np.float32)


@pytest.mark.parametrize(
    "name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "Q4_K", "Q5_K", "Q6_K"]
)
def test_blocks(device, name):
    _, nbytes = gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = np.random.default_rng(0).integers(256, size=(2, 5, 3, nbytes), dtype=np.uint8)
    # Keeps the scales finite, wherever in the block they are.
    blocks[..., [1, 3, -1]] = blocks[..., [1, 3, -1]] & 0x87 | 0x30
    rows = blocks.reshape(2, 5, -1)
    assert_same(
        formats.from_gguf(rows, Type[name], device=device), gguf.dequantize(rows, Type[name])
    )


def quantized(*names):
    return {name: gguf.quantize(WEIGHT, Type[name]) for name in names}


@pytest.mark.parametrize("mapped", [False, True])
def test_file(tmp_path, mapped):
    tensors = quantized("F32", "F16", "BF16", "Q4_0", "Q8_0")
    checkpoint = formats.Checkpoint(
        write_gguf(tmp_path / "no suffix", tensors), "cpu", mapped=mapped
    )
    assert checkpoint.config["tokenizer.ggml.tokens"] == ["a", "bc"]
    assert list(checkpoint) == list(tensors)
    for name, weight in checkpoint.items():
        values = weight.dequantize() if name.startswith("Q") else weight
        np.testing.assert_array_equal(
            values.numpy().astype(np.float32), gguf.dequantize(tensors[name], Type[name])
        )


def test_split_file(tmp_path):
    write_gguf(tmp_path / "model.gguf", quantized("F32", "Q4_0", "Q8_0"), split_max_tensors=2)
    first, second = sorted(tmp_path.iterdir())
    assert list(formats.load(first)) == list(formats.load(second)) == ["F32", "Q4_0", "Q8_0"]
    second.unlink()
    with pytest.raises(
        mpsx.InvalidValueError, match=f"one of 2 parts, and {second.name} is missing"
    ):
        formats.load(first)


def test_parts_that_do_not_belong_together(tmp_path):
    for name, types in {"a": ("F32", "F16", "Q4_0"), "b": ("F32", "F16", "Q4_0", "Q8_0")}.items():
        write_gguf(tmp_path / f"{name}.gguf", quantized(*types), split_max_tensors=2)
    first, second, other_first, other_second = sorted(tmp_path.iterdir())
    for stranger in (first, other_second):
        second.write_bytes(stranger.read_bytes())
        with pytest.raises(mpsx.InvalidValueError, match="not those of one file"):
            formats.load(first)
    other_second.write_bytes(b"GGUF")
    with pytest.raises(mpsx.InvalidValueError, match=f"{other_second.name}: cut off"):
        formats.load(other_first)
    with pytest.raises(mpsx.InvalidValueError, match="must keep their names"):
        formats.load(first.rename(tmp_path / "renamed.gguf"))


def test_a_header_of_several_blocks(tmp_path):
    tokens = [str(index) * 100 for index in range(1000)] + ["long" * 50_000]
    path = write_gguf(tmp_path / "model.gguf", quantized("F32"), tokens)
    assert formats.Checkpoint(path).config["tokenizer.ggml.tokens"] == tokens


def test_a_type_that_we_lack_spoils_only_its_tensor(tmp_path):
    tensors = quantized("Q4_0") | {"Q2_K": np.zeros((2, 84), np.uint8)}
    checkpoint = formats.Checkpoint(write_gguf(tmp_path / "model.gguf", tensors))
    assert checkpoint["Q4_0"].shape == WEIGHT.shape
    with pytest.raises(mpsx.InvalidTypeError, match=r"model\.gguf.*type Q2_K is not supported"):
        checkpoint["Q2_K"]


def test_big_endian_is_refused(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", quantized("F32"), endianess=gguf.GGUFEndian.BIG)
    with pytest.raises(mpsx.InvalidValueError, match="big-endian"):
        formats.load(path)


def test_cut_off_anywhere(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", quantized("Q4_0", "F32"))
    data = path.read_bytes()
    for length in [*range(0, 260, 3), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(mpsx.InvalidValueError, match="cut off"):
            formats.load(path)


def test_damage_to_any_byte_of_the_header_is_an_error_or_harmless(tmp_path):
    path = write_gguf(tmp_path / "model.gguf", quantized("Q4_0"))
    data, refused = path.read_bytes(), 0
    for place in range(gguf.GGUFReader(path).data_offset):
        path.write_bytes(data[:place] + b"\xff" + data[place + 1 :])
        try:
            formats.load(path, "cpu")
        except mpsx.Error:
            refused += 1
    assert refused > 100
