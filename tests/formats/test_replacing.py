"""What `save` does to the file that was there."""

import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import mpsx
from mpsx import formats

OLD, NEW = {"old": np.ones(3, np.float32)}, {"new": np.zeros(5, np.float32)}

# Past the limit on a file's size, a write fails as on a full disk, or the signal kills the process.
SAVE_PAST_THE_LIMIT = """
import resource, signal, sys, numpy as np, mpsx.formats
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
mpsx.formats.save(sys.argv[1], {"new": np.ones(1 << 20, np.float32)})
"""


@pytest.fixture
def path(tmp_path):
    formats.save(tmp_path / "model.safetensors", OLD)
    return tmp_path / "model.safetensors"


def save_past_the_limit(path, handler):
    command = [sys.executable, "-c", SAVE_PAST_THE_LIMIT, path, handler]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_a_write_that_fails(path):
    before = path.read_bytes()
    assert "could not be written: File too large" in save_past_the_limit(path, "SIG_IGN").stderr
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_process_that_is_killed(path):
    before = path.read_bytes()
    assert save_past_the_limit(path, "SIG_DFL").returncode == -signal.SIGXFSZ
    assert path.read_bytes() == before


def test_an_array_that_cannot_be_read_yet(path):
    cb = mpsx.device("cpu").command_buffer()
    unwritten = mpsx.Identity().encode(cb, mpsx.asarray(NEW["new"], device="cpu"))
    with pytest.raises(mpsx.MisuseError):
        formats.save(path, NEW | {"unwritten": unwritten})
    assert list(formats.load(path)) == ["old"]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("later", [{}, {"a": np.ones(2, np.int8)}, {"a": OLD["old"]} | NEW])
def test_weights_that_change_meanwhile(path, later):
    class Changing(dict):
        def items(self):
            return next(passes).items()

    passes = iter([{"a": OLD["old"]}, later])
    with pytest.raises(mpsx.InvalidValueError, match="changed while"):
        formats.save(path, Changing())
    assert list(formats.load(path)) == ["old"]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(path, umask, mode):
    path.chmod(0o640)
    before = os.umask(umask)
    try:
        formats.save(path, NEW)
        formats.save(path.with_name("other"), NEW)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert stat.S_IMODE(path.with_name("other").stat().st_mode) == mode


@pytest.mark.parametrize("target", ["model.safetensors", "not there yet"])
def test_a_symbolic_link_is_written_through(path, target):
    link = path.with_name("link")
    link.symlink_to(target)
    formats.save(link, NEW)
    assert link.is_symlink()
    assert list(formats.load(path.with_name(target))) == ["new"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to(path)])
def test_what_is_no_file_is_left_alone(tmp_path, make):
    path = tmp_path / "thing"
    make(path)
    before = path.lstat().st_ino
    with pytest.raises(mpsx.InvalidValueError, match="could not be written"):
        formats.save(path, NEW)
    assert path.lstat().st_ino == before


def test_a_read_only_file_is_left_alone(path, monkeypatch):
    path.chmod(0o444)
    if os.geteuid() == 0:  # who may write any file
        monkeypatch.setattr(os, "access", lambda path, mode: False)
    with pytest.raises(mpsx.InvalidValueError, match="Permission denied"):
        formats.save(path, NEW)
    assert list(formats.load(path)) == ["old"]


def test_the_longest_name(tmp_path):
    formats.save(tmp_path / ("x" * 255), NEW)
    assert list(formats.load(tmp_path / ("x" * 255))) == ["new"]
