"""Writes a file so that its path has the whole old one or the whole new one at every moment."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def check_replaceable(target: Path) -> os.stat_result | None:
    """The old file's status, if there is one. A rename alone would replace almost anything."""
    try:
        status = target.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "it is not a regular file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    return status


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of the one that `path` leads to if the block succeeds."""
    target = Path(os.path.realpath(path))
    old = check_replaceable(target)
    draft = target.with_name(f".mpsx-{secrets.token_hex(8)}.tmp")
    # The draft is never more widely readable than the old file.
    mode = 0o666 if old is None else 0o600
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if old is not None:
                copy_access(old, file.fileno())
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        with suppress(OSError):
            draft.unlink()


def copy_access(old: os.stat_result, descriptor: int) -> None:
    """As far as the user and the file system allow."""
    with suppress(OSError):
        os.fchown(descriptor, -1, old.st_gid)
        os.fchown(descriptor, old.st_uid, -1)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
