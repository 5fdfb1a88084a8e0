"""mpsx's own files."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import mpsx
from mpsx import formats
from mpsx.formats import _saved
from tests.formats import packing

WEIGHT = np.random.default_rng(0).standard_normal((5, 71), np.float32)
# Written by the first release. Never write these again.
VERSION_1 = Path(__file__).with_name("version_1")


def assert_identical(loaded, weight):
    assert type(loaded) is type(weight)
    np.testing.assert_array_equal(loaded.dequantize().numpy(), weight.dequantize().numpy())


@pytest.mark.parametrize("scheme", ["int4", "int4-symmetric", "int8", "nf4"])
def test_one_weight(tmp_path, device, scheme):
    weight = mpsx.quantize(WEIGHT, scheme, device=device)
    weight.save(tmp_path / "a weight")
    loaded = mpsx.QuantizedArray.load(tmp_path / "a weight", device)
    assert (loaded.device, loaded.nbytes) == (device, weight.nbytes)
    assert_identical(loaded, weight)


def test_a_mapping(tmp_path, device):
    codes = mpsx.pack(np.arange(-8, 7).reshape(3, 5), mpsx.int4, device=device)
    table = mpsx.asarray(WEIGHT[:2, :16].T, device=device)
    weights = {
        "zero points": formats.from_awq(**packing.awq(columns=96)[0], device=device),
        "act-order": formats.from_gptq(**packing.gptq(act_order=True)[0], device=device),
        "signed view": mpsx.QuantizedArray(
            mpsx.AffineQuantizationDescriptor(mpsx.int4),
            codes.T,
            mpsx.asarray(WEIGHT[:1, :3], device=device),
        ),
        "vectors": mpsx.QuantizedArray(
            mpsx.LUTQuantizationDescriptor(mpsx.uint4, vector_axis=1), codes.view(mpsx.uint4), table
        ),
    }
    formats.save(tmp_path / "model.safetensors", weights | {"plain.scales": WEIGHT.T})
    loaded = formats.load(tmp_path, device)
    np.testing.assert_array_equal(loaded.pop("plain.scales").numpy(), WEIGHT.T)
    assert loaded.keys() == weights.keys()
    for name, weight in weights.items():
        assert_identical(loaded[name], weight)


def test_files_of_version_1(tmp_path, device):
    loaded = formats.load(VERSION_1 / "mapping.safetensors", device)
    assert len(loaded) == 26
    for name, weight in loaded.items():
        if name.startswith("plain "):
            expected = np.arange(6).reshape(2, 3).astype(name.removeprefix("plain "))
            np.testing.assert_array_equal(weight.numpy(), expected, strict=True)
        elif not name.startswith("values of "):
            packing.assert_same(weight, loaded[f"values of {name}"].numpy())
    # That release would save under any name.
    single = shutil.copy(VERSION_1 / "single.safetensors", tmp_path / "single.gguf")
    assert_identical(mpsx.QuantizedArray.load(single, device), loaded["int4"])


def test_the_safetensors_package_reads_what_is_saved(tmp_path):
    arrays = {
        "odd bytes": np.arange(3, dtype=np.uint8),
        'größe "\n😀': WEIGHT.T,
        "scalar": np.array(7, np.int64),
        "empty": np.zeros((2, 0), np.float16),
        "flags": WEIGHT > 0,
    }
    formats.save(tmp_path / "file", arrays)
    theirs, ours = load_file(tmp_path / "file"), formats.Checkpoint(tmp_path / "file", mapped=True)
    assert theirs.keys() == ours.keys() == arrays.keys()
    for name, values in arrays.items():
        np.testing.assert_array_equal(theirs[name], values, strict=True)
        np.testing.assert_array_equal(ours[name].numpy(), values, strict=True)


@pytest.mark.parametrize("piece", [2, 16, 150])
def test_arrays_are_written_in_pieces(tmp_path, device, monkeypatch, piece):
    weight = mpsx.quantize(np.stack([WEIGHT[:3], -WEIGHT[:3]]), device=device)
    weights = {"quantized": weight, "view": mpsx.asarray(WEIGHT, device=device).T[::-3]}
    formats.save(tmp_path / "whole", weights)
    monkeypatch.setattr(_saved, "PIECE", piece)
    formats.save(tmp_path / "pieces", weights)
    assert (tmp_path / "pieces").read_bytes() == (tmp_path / "whole").read_bytes()


def test_saving_takes_little_memory(tmp_path):
    values = np.ones((4096, 4096), np.float32)
    weights = {"a": values.T, "b": mpsx.quantize(values, device="cpu")}
    tracemalloc.start()
    formats.save(tmp_path / "file", weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


def test_saving_over_the_file_that_was_loaded(tmp_path):
    path, weight = tmp_path / "weight.safetensors", mpsx.quantize(WEIGHT)
    formats.save(path, weight)
    formats.save(path, formats.load(path))
    assert_identical(formats.load(path), weight)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda manifest, entry: manifest.update(version=2), "format version 2"),
        (lambda manifest, entry: manifest.pop("quantized"), "'quantized' is missing"),
        (lambda manifest, entry: entry.update(scheme="other"), "'other'"),
        (lambda manifest, entry: entry.update(block_shape=[1, 7]), "block"),
        (lambda manifest, entry: entry["sources"].pop(), "weight"),
        (lambda manifest, entry: entry["sources"][0].update(shape=[5, 70]), "metadata says"),
        (lambda manifest, entry: entry["sources"][1].update(dtype="float32"), "metadata says"),
    ],
)
def test_damaged_metadata(tmp_path, edit, message):
    path = tmp_path / "file.safetensors"
    formats.save(path, mpsx.quantize(WEIGHT))
    manifest = json.loads(safe_open(path, "numpy").metadata()["mpsx"])
    edit(manifest, manifest["quantized"]["weight"])
    save_file(load_file(path), path, {"mpsx": json.dumps(manifest)})
    with pytest.raises(mpsx.Error, match=message):
        formats.load(path)


def test_what_cannot_be_saved(tmp_path):
    weight = mpsx.quantize(WEIGHT)
    with pytest.raises(mpsx.InvalidValueError, match=r"needs the name 'w\.0'"):
        formats.save(tmp_path / "file", {"w": weight, "w.0": WEIGHT})
    for name in (1, "__metadata__", "\udc80"):
        with pytest.raises(mpsx.InvalidValueError, match="cannot name a tensor"):
            formats.save(tmp_path / "file", {name: weight})
    with pytest.raises(mpsx.InvalidValueError, match=r"not GGUF; name the file x\.safetensors"):
        formats.save(tmp_path / "x.gguf", weight)
    with pytest.raises(mpsx.InvalidValueError, match="could not be written"):
        formats.save(tmp_path / "absent" / "file", weight)
    assert not list(tmp_path.iterdir())


def test_a_folder_of_files_that_were_saved_apart(tmp_path):
    weights = {"a": mpsx.quantize(WEIGHT), "b": mpsx.quantize(WEIGHT, "nf4")}
    for name, weight in weights.items():
        formats.save(tmp_path / f"{name}.safetensors", {name: weight})
    save_file({"plain": WEIGHT}, tmp_path / "other.safetensors")
    loaded = formats.load(tmp_path)
    assert loaded.keys() == {"a", "b", "plain"}
    for name, weight in weights.items():
        assert_identical(loaded[name], weight)


def test_what_is_no_path():
    for call in (formats.load, lambda path: formats.save(path, {})):
        with pytest.raises(mpsx.InvalidTypeError, match="the path must be"):
            call(None)
