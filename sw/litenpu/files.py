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
        if str(path) in str(error):
            raise
        raise InputError(f"{path}: {error}") from None


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`. After a failure or Ctrl-C it is as it was."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # A pipe or a device must not be replaced.
            return
        target = path.resolve()
        partial = target.with_name(f".litenpu-{secrets.token_hex(8)}")
        try:
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise DeviceError(f"Cannot write {path} ({error.strerror}); free some space.") from None
        raise InputError(f"Cannot write {path} ({error.strerror}); choose another path.") from None
