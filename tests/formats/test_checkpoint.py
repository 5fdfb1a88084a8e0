"""Folders of safetensors, as each tool lays them out."""

import json

import ml_dtypes
import numpy as np
import pytest

import mpsx
from mpsx import formats
from tests.formats import packing
from tests.formats.packing import assert_same, named, write_folder

NORM = np.arange(5).astype(ml_dtypes.bfloat16)


def settings(**values):
    return {"quantization_config": values}


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize(
    ("layer", "config"),
    [
        (packing.gptq(), settings(quant_method="gptq", bits=4, group_size=32)),
        (packing.gptq(group=128), settings(quant_method="gptq", bits=4, group_size=-1)),
        (packing.gptq(act_order=True), settings(quant_method="gptq", bits=4, desc_act=True)),
        (
            packing.gptq(version=2),
            settings(quant_method="gptq", bits=4, checkpoint_format="gptq_v2"),
        ),
        (
            packing.gptq(bits=8),
            settings(quant_method="gptq", bits=4, dynamic={"-:.*": {}, r"+:.*\.up": {"bits": 8}}),
        ),
        (packing.awq(), settings(quant_method="awq", bits=4, group_size=32, version="GEMM")),
        (packing.mlx(), {"quantization": {"bits": 4, "group_size": 32}}),
        (
            packing.mlx(bits=8, group=64),
            {
                "quantization": {
                    "bits": 4,
                    "group_size": 32,
                    "mlp.up": {"bits": 8, "group_size": 64},
                }
            },
        ),
    ],
)
def test_folder(tmp_path, layer, config, shards):
    tensors, expected = layer
    write_folder(tmp_path, named("mlp.up", tensors) | {"norm.weight": NORM}, config, shards)
    weights = formats.load(tmp_path)
    assert weights.keys() == {"mlp.up.weight", "norm.weight"}
    assert_same(weights["mlp.up.weight"], expected)
    assert weights["norm.weight"].numpy().tobytes() == NORM.tobytes()


@pytest.mark.parametrize(
    ("layer", "file", "contents"),
    [
        (packing.gptq(), "quantize_config.json", {"bits": 4, "group_size": 32}),
        (packing.awq(), "quant_config.json", {"w_bit": 4, "q_group_size": 32, "version": "GEMM"}),
    ],
)
def test_settings_in_the_tools_own_file(tmp_path, layer, file, contents):
    write_folder(tmp_path, named("up", layer[0]))
    (tmp_path / file).write_text(json.dumps(contents), "utf-8-sig")
    assert_same(formats.load(tmp_path / "model.safetensors")["up.weight"], layer[1])


def test_gptqmodel_borrows_between_zero_points(tmp_path):
    tensors, expected = packing.gptq(version=2)
    assert (tensors["qzeros"] >> 4 & 15 == 0).any()
    tensors["qzeros"] -= 0x11111111
    config = settings(quant_method="gptq", bits=4, meta={"quantizer": ["gptqmodel:2.2.0"]})
    assert_same(
        formats.load(write_folder(tmp_path, named("up", tensors), config))["up.weight"], expected
    )


GPTQ, AWQ, MLX = (named("up", make()[0]) for make in (packing.gptq, packing.awq, packing.mlx))


def without(tensors, name):
    return {key: value for key, value in tensors.items() if key != name}


@pytest.mark.parametrize(
    ("tensors", "config", "message"),
    [
        (GPTQ, None, "tell GPTQ's versions and AWQ apart"),
        (MLX, None, "number of bits"),
        (GPTQ, settings(quant_method="gptq", bits=3), "3-bit GPTQ"),
        (GPTQ, settings(quant_method="gptq", bits="4"), "bits must be an integer, not '4'"),
        (GPTQ, settings(bits=4, group_size=32.0), "a positive integer, not 32.0"),
        (GPTQ, settings(quant_method="gptq", bits=4, checkpoint_format="marlin"), "'marlin'"),
        (GPTQ, settings(quant_method="gptq", bits=4, group_size=128), "groups of 128"),
        (without(GPTQ, "up.qzeros"), settings(bits=4), "'up.qzeros' is missing"),
        (without(GPTQ, "up.g_idx"), settings(bits=4, desc_act=True), "no g_idx"),
        (AWQ, settings(quant_method="awq", version="gemv"), "'gemv'"),
        (GPTQ, settings(bits=4, dynamic={"+:(": {}}), "unterminated subpattern"),
        (AWQ, settings(quant_method="hqq"), "'hqq' is not supported"),
        (MLX, {"quantization": {"bits": 4, "mode": "mxfp4"}}, "'mxfp4'"),
        (MLX, {"quantization": {"bits": 3}}, "3-bit MLX"),
        (MLX, {"quantization": [4]}, "inconsistent"),
        ({"up.weight": np.zeros((2, 2), np.int8), "up.SCB": NORM}, None, "LLM.int8"),
        ({"up.weight": np.zeros(2)}, None, "'up.weight': the type F64"),
    ],
)
def test_refusals_name_the_cause_and_the_file(tmp_path, tensors, config, message):
    with pytest.raises(mpsx.Error, match=message) as caught:
        formats.load(write_folder(tmp_path, tensors, config))
    assert str(tmp_path) in str(caught.value)


def test_cut_off_anywhere(tmp_path):
    path = write_folder(tmp_path, {"norm": NORM}) / "model.safetensors"
    data = path.read_bytes()
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(mpsx.InvalidValueError, match="cut off"):
            formats.load(path)


def test_missing_files(tmp_path):
    with pytest.raises(mpsx.InvalidValueError, match="no such file"):
        formats.load(tmp_path / "absent")
    with pytest.raises(mpsx.InvalidValueError, match="no such file"):
        formats.load("models/absent.safetensors")
    with pytest.raises(mpsx.InvalidValueError, match=r"has no \.safetensors file"):
        formats.load(tmp_path)
    write_folder(tmp_path, {"a": NORM, "b": NORM}, shards=2)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(mpsx.InvalidValueError, match=r"00002-of-00002.*No such file"):
        formats.load(tmp_path)


@pytest.mark.parametrize("missing", [1, 2, 3])
def test_a_missing_shard_without_an_index(tmp_path, missing):
    write_folder(tmp_path, {"a": NORM, "b": NORM, "c": NORM}, shards=3)
    (tmp_path / "model.safetensors.index.json").unlink()
    assert formats.load(tmp_path).keys() == {"a", "b", "c"}
    shard = tmp_path / f"model-0000{missing}-of-00003.safetensors"
    moved = shard.rename(tmp_path / "elsewhere")
    with pytest.raises(mpsx.InvalidValueError, match=f"{shard.name} is missing"):
        formats.load(tmp_path)
    if missing == 3:  # some tools count from 0
        moved.rename(tmp_path / "model-00000-of-00003.safetensors")
        assert formats.load(tmp_path).keys() == {"a", "b", "c"}


@pytest.mark.parametrize(
    ("file", "contents", "message"),
    [
        ("config.json", b"[]", "must hold a JSON object"),
        ("config.json", b'{"name": "\xe9"}', "not UTF-8"),
        ("config.json", None, "No such file"),
        ("quantize_config.json", b"", "not JSON"),
        ("model.safetensors.index.json", b'{"weight_map": {}}', "names no shard"),
    ],
)
def test_bad_settings_files(tmp_path, file, contents, message):
    write_folder(tmp_path, {"a": NORM, "b": NORM}, shards=2)
    if contents is None:
        (tmp_path / file).symlink_to("nowhere")
    else:
        (tmp_path / file).write_bytes(contents)
    with pytest.raises(mpsx.InvalidValueError, match=f"{file}.*{message}"):
        formats.load(tmp_path)


@pytest.mark.parametrize(
    "change",
    [
        {"data_offsets": [0, 4]},
        {"data_offsets": [5, 9]},
        {"data_offsets": [4.0, 8.0]},
        {"shape": [3]},
        {"shape": [-2, -2]},
        {"shape": [3], "data_offsets": [4, 7]},
        {"dtype": "U16"},
    ],
)
def test_tensors_must_fill_the_file_exactly(tmp_path, change):
    def load(second):
        header = json.dumps({"a": entry | {"data_offsets": [0, 4]}, "b": second}).encode()
        (tmp_path / "file").write_bytes(len(header).to_bytes(8, "little") + header + bytes(8))
        return formats.load(tmp_path / "file")

    entry = {"dtype": "U8", "shape": [4], "data_offsets": [4, 8]}
    assert load(entry).keys() == {"a", "b"}
    with pytest.raises(mpsx.InvalidValueError, match="damaged"):
        load(entry | change)


@pytest.mark.parametrize(("file", "opened"), [("model.safetensors", ""), ("a.gguf", "a.gguf")])
def test_a_clone_without_git_lfs(tmp_path, file, opened):
    (tmp_path / file).write_text("version https://git-lfs.github.com/spec/v1\nsize 3\n")
    with pytest.raises(mpsx.InvalidValueError, match=f"{file}.*git lfs pull"):
        formats.load(tmp_path / opened)


def test_the_hidden_files_of_macos_are_no_shards(tmp_path):
    formats.save(tmp_path / "a.safetensors", {"a": NORM})
    (tmp_path / "._a.safetensors").write_bytes(bytes(64))
    assert list(formats.load(tmp_path)) == ["a"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_as_editors_save_it(tmp_path, encoding):
    (tmp_path / "config.json").write_text('{"name": "é"}', encoding, newline="\r\n")
    assert formats.Checkpoint(tmp_path).config == {"name": "é"}
    (tmp_path / "config.json").write_text('{\n"name": "é",\n}', encoding)
    with pytest.raises(mpsx.InvalidValueError, match=r"config\.json .* not JSON.* line \d"):
        formats.Checkpoint(tmp_path)


def test_an_index_cannot_name_files_elsewhere(tmp_path):
    write_folder(tmp_path, {"a": NORM})
    folder = write_folder(tmp_path / "inner", {"a": NORM, "b": NORM}, shards=2)
    index = {"weight_map": {"a": "../model.safetensors"}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    with pytest.raises(mpsx.InvalidValueError, match="outside the folder"):
        formats.load(folder)


def test_only_mapped_arrays_follow_the_file(tmp_path):
    path = write_folder(tmp_path, {"a": np.zeros(4, np.uint8)}) / "model.safetensors"
    copied, mapped = (formats.Checkpoint(path, "cpu", mapped=flag)["a"] for flag in (False, True))
    with path.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"\x07")
    assert (copied.numpy()[-1], mapped.numpy()[-1]) == (0, 7)
