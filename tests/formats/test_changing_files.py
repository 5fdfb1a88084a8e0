"""An open Checkpoint gives the tensors of the files that it opened, or an error."""

import json
import os
import pickle
import shutil

import numpy as np
import psutil
import pytest

import mpsx
from mpsx import formats
from mpsx.formats._open_file import MOST_HELD_FILES
from tests.formats import packing
from tests.formats.packing import assert_same, named, write_folder, write_gguf

# Several pages, so that a read through a map would fault after a cut.
OLD = {"F32": np.arange(8192, dtype=np.float32), "F16": np.ones(8192, np.float16)}
NEW = {"F16": np.zeros(8192, np.float16), "F32": -OLD["F32"]}


def one_file(folder, tensors):
    formats.save(folder / "a.safetensors", tensors)
    return folder / "a.safetensors"


def shards(folder, tensors):
    return write_folder(folder, tensors, shards=2)


def gguf_file(folder, tensors):
    return write_gguf(folder / "a.gguf", tensors)


def split_gguf(folder, tensors):
    write_gguf(folder / "a.gguf", tensors, split_max_tensors=1)
    return folder / "a-00002-of-00002.gguf"


@pytest.fixture(params=[one_file, shards, gguf_file, split_gguf])
def path(request, tmp_path):
    """The old weights in old/, with new ones under the same file names in new/."""
    for name, tensors in {"new": NEW, "old": OLD}.items():
        (tmp_path / name).mkdir()
        written = request.param(tmp_path / name, tensors)
    return written


def assert_old(weights):
    assert weights.keys() == OLD.keys()
    for name, values in OLD.items():
        np.testing.assert_array_equal(weights[name].numpy(), values)


@pytest.mark.parametrize("mapped", [False, True])
def test_new_files_at_the_same_paths(tmp_path, path, mapped):
    checkpoint = formats.Checkpoint(path, "cpu", mapped=mapped)
    for file in (tmp_path / "new").iterdir():
        file.replace(tmp_path / "old" / file.name)
    assert_old(checkpoint)
    shutil.rmtree(tmp_path / "old")
    assert_old(checkpoint)


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("is_cut", [False, True])
def test_files_rewritten_in_place(tmp_path, path, mapped, is_cut):
    for file in (tmp_path / "old").iterdir():
        os.utime(file, (1e9, 1e9))  # the clock may not tick before the rewrite
    checkpoint = formats.Checkpoint(path, "cpu", mapped=mapped)
    for file in (tmp_path / "new").iterdir():
        (tmp_path / "old" / file.name).write_bytes(b"" if is_cut else file.read_bytes())
    for name in OLD:
        with pytest.raises(mpsx.InvalidValueError, match="changed since it was opened"):
            checkpoint[name]


def test_a_relative_path_and_then_another_directory(tmp_path, path, monkeypatch):
    for name in ("old", "new"):
        (tmp_path / name / "notes.json").write_text(json.dumps({"from": name}))
    monkeypatch.chdir(tmp_path / "old")
    checkpoint = formats.Checkpoint(os.path.relpath(path), "cpu")
    monkeypatch.chdir(tmp_path / "new")
    assert_old(checkpoint)
    assert checkpoint.read_json("notes.json") == {"from": "old"}
    assert checkpoint.folder == tmp_path / "old"


def test_a_pickled_checkpoint_knows_its_files(tmp_path, path):
    pickled = pickle.dumps(formats.Checkpoint(path, "cpu"))
    assert_old(pickle.loads(pickled))
    for file in (tmp_path / "new").iterdir():
        file.replace(tmp_path / "old" / file.name)
    with pytest.raises(mpsx.InvalidValueError, match="changed since it was opened"):
        pickle.loads(pickled)["F32"]


@pytest.mark.parametrize("mapped", [False, True])
def test_a_save_to_the_path_that_is_open(tmp_path, mapped):
    path = one_file(tmp_path, OLD)
    checkpoint = formats.Checkpoint(path, "cpu", mapped=mapped)
    read_before = dict(checkpoint)
    formats.save(path, checkpoint)
    assert_old(formats.load(path))
    formats.save(path, NEW)
    assert_old(checkpoint)
    assert_old(read_before)


def test_the_settings_are_those_that_lay_beside_the_weights(tmp_path):
    tensors, expected = packing.gptq()
    write_folder(tmp_path, named("up", tensors))
    (tmp_path / "quantize_config.json").write_text('{"bits": 4}')
    (tmp_path / "chat_template.jinja").write_text("old")
    checkpoint = formats.Checkpoint(tmp_path, "cpu")
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "format": "gptq_v2"}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 7}')
    (tmp_path / "chat_template.jinja").unlink()
    assert_same(checkpoint["up.weight"], expected)
    assert checkpoint.read_json("generation_config.json") == {}
    assert checkpoint.read_bytes("chat_template.jinja") == b"old"


def test_few_files_stay_open_and_none_after_the_checkpoint(tmp_path):
    tensors = {str(index): np.full(1, index, np.int32) for index in range(2 * MOST_HELD_FILES)}
    write_folder(tmp_path, tensors, shards=len(tensors))

    def open_here():
        return [file for file in psutil.Process().open_files() if str(tmp_path) in file.path]

    checkpoint = formats.Checkpoint(tmp_path, "cpu")
    assert all(checkpoint[name].numpy() == values for name, values in tensors.items())
    assert len(open_here()) == MOST_HELD_FILES
    last = list(tensors)[-1]
    formats.save(max(tmp_path.glob("*.safetensors")), {last: np.zeros(1, np.int32)})
    with pytest.raises(mpsx.InvalidValueError, match="changed since it was opened"):
        checkpoint[last]
    checkpoint = None
    assert not open_here()
