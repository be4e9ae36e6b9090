"""Reads class names."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from litenpu.errors import InputError
from litenpu.files import read_file
from litenpu.inputs.folders import composed

MAX_BYTES = 16 << 20


def read_names(path: Path, *counts: int) -> list[str]:
    """One name a line, for one of these numbers of classes or else for any.

    An empty line is a class only if the count needs it.
    """
    try:
        text = read_file(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8, one class name a line.") from None
    lines = [line.strip() for line in composed(text).rstrip().splitlines()]
    names = lines if len(lines) in counts else list(filter(None, lines))
    if counts and len(names) not in counts:
        raise InputError(f"{path} has {len(names)} names for {counts[0]} classes; give one a line, in order.")
    return names


def classes_named(words: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The class of each word, if all of them are names."""
    classes, counts = {name: number for number, name in enumerate(names)}, Counter(names)
    if not all(word in classes for word in words):
        return None
    for word in words:
        if counts[word] > 1:
            raise InputError(f"{counts[word]} classes are named {word!r}; give each a name of its own.")
    return [classes[word] for word in words]
