"""Reads users' files within a limit, and writes files whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from litenpu.errors import DeviceError, InputError

MAX_MODEL_BYTES = 256 << 20
MAX_DATA_BYTES = 1024 << 20


def read_file(path: Path, limit: int) -> bytes:
    """The contents of a regular file of at most `limit` bytes."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(f"{path} is not a regular file; give the path of a file.")
        if size > limit:
            raise InputError(f"{path} is larger than the limit of {limit >> 20} MiB; give a smaller file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); check the path.") from None


@contextmanager
def about(path: Path) -> Iterator[None]:
    """Put the file's name before any `InputError` that does not have it yet."""
    try:
        yield
    except InputError as error:
        if str(path) not in str(error):
            error.args = (f"{path}: {error}",)
        raise


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DeviceError(f"Cannot write {path} ({error.strerror}); free some space.") from None
        raise InputError(f"Cannot write {path} ({error.strerror}); choose another path.") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """An empty file that replaces `path` at the end. After a failure or Ctrl-C, `path` is as it was."""
    with _writing(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder; give the path of a file.")
        is_stream = path.exists() and not path.is_file()
        target = path.resolve()
    if is_stream:
        yield path  # A pipe or a device must not be replaced.
        return
    draft = target.with_name(f".litenpu-{secrets.token_hex(8)}")
    with _writing(path):
        file = draft.open("xb")
    try:
        with file:
            yield draft
            with _writing(path):
                os.fsync(file.fileno())
                draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes) -> None:
    with replacing(path) as draft, _writing(path):
        draft.write_bytes(data)
