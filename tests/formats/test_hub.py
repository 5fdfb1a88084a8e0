"""Hugging Face names, with a folder in the place of the hub."""

import shutil
from fnmatch import fnmatch

import numpy as np
import pytest

from mpsx import formats
from tests.formats.packing import write_folder, write_gguf

huggingface_hub = pytest.importorskip("huggingface_hub")

TENSORS = {"F32": np.ones(4, np.float32), "F16": np.ones(4, np.float16)}


@pytest.fixture
def repository(tmp_path, monkeypatch):
    remote, cache = tmp_path / "remote", tmp_path / "cache"
    remote.mkdir()
    cache.mkdir()

    def download_file(name, file):
        assert name == "owner/name"
        return shutil.copy(remote / file, cache)

    def download_snapshot(name, allow_patterns, **options):
        for file in remote.iterdir():
            if any(fnmatch(file.name, pattern) for pattern in allow_patterns):
                download_file(name, file.name)
        return cache

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    return remote


@pytest.mark.parametrize("name", ["owner/name", "owner/name/"])
def test_weights_come_when_they_are_first_needed(repository, name):
    write_folder(repository, TENSORS, {"model_type": "llama"}, shards=2)
    checkpoint = formats.Checkpoint(name, "cpu")
    assert checkpoint.config == {"model_type": "llama"}
    assert not list(checkpoint.folder.glob("*.safetensors"))
    assert dict(checkpoint).keys() == TENSORS.keys()


@pytest.mark.parametrize("part", [1, 2])
def test_one_part_of_a_split_gguf_file_brings_the_others(repository, part):
    write_gguf(repository / "a.gguf", TENSORS, split_max_tensors=1)
    assert formats.load(f"owner/name/a-0000{part}-of-00002.gguf").keys() == TENSORS.keys()
