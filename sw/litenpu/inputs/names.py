"""Reads class names."""

from pathlib import Path

from litenpu.errors import InputError
from litenpu.files import read_file

MAX_BYTES = 16 << 20


def read_names(path: Path) -> list[str]:
    """One name a line, in class order. Empty lines at the end do not count."""
    try:
        text = read_file(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, one class name a line.") from None
    return [line.strip() for line in text.rstrip().splitlines()]
