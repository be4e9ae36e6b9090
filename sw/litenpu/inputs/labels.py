"""Reads the class of each sample of a data set, from an array or from text."""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.files import MAX_DATA_BYTES, about, read_file
from litenpu.inputs.arrays import holds_arrays, read_arrays
from litenpu.inputs.folders import composed
from litenpu.inputs.names import MAX_BYTES, classes_named

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE)
_HEADING = re.compile(r"(labels?|class|category|target)([ _]?id)?", re.IGNORECASE)
_Endings = dict[tuple[str, ...], set[Path]]


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    is_headed: bool = False

    @property
    def is_numbers(self) -> bool:
        """Whether it may be a list of labels or a one-hot row."""
        return not self.is_headed and all(map(_NUMBER.fullmatch, self.cells))

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def error(self, fault: str) -> InputError:
        return InputError(f"Line {self.line} ({', '.join(self.cells)[:80]!r}) {fault}.")


def read_labels(path: Path, names: Sequence[str] = (), files: Sequence[Path] = ()) -> list[int]:
    """The labels in the samples' order. Text may give a class by one of `names`, and name one of `files`."""
    data = read_file(path, MAX_DATA_BYTES)
    with about(path):
        if holds_arrays(data):
            return _by_position(_from_arrays(list(read_arrays(data).values())), files)
        if len(data) > MAX_BYTES:
            raise InputError(f"The text is past the limit of {MAX_BYTES >> 20} MiB; give a .npy file.")
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise InputError("This is not UTF-8 text, a .npy or an IDX file; save it as one.") from None
        return _from_text(composed(text), names, files)


def _from_arrays(arrays: Sequence[NDArray[Any]]) -> list[int]:
    """Class numbers, or one-hot rows."""
    labels = np.atleast_1d(arrays[0].squeeze()) if len(arrays) == 1 else np.empty((0, 0, 0))
    if labels.ndim == 2 and labels.size:
        is_hot = labels != 0
        if (is_hot.sum(axis=1) == 1).all() and (labels[is_hot] == labels.max()).all():
            labels = is_hot.argmax(axis=1)
    if labels.ndim != 1 or not (np.isfinite(labels).all() and ((labels >= 0) & (labels % 1 == 0)).all()):
        raise InputError("These are not labels; give one class number or one-hot row for each sample.")
    return [int(label) for label in labels]


def _from_text(text: str, names: Sequence[str], files: Sequence[Path]) -> list[int]:
    known, endings = set(names), _endings(files)
    lines = [_Row(number, _cells(line, known)) for number, line in enumerate(text.splitlines(), 1)]
    rows = _without_heading([row for row in lines if any(row.cells)], known, endings)
    if not rows:
        raise InputError("There are no labels; give one for each sample.")
    for row in rows:
        if not _is_class(row.cells[-1], known):
            raise row.error("has no class; give its number, or its name in --names")
        if len(row.cells) != len(rows[0].cells) or (len(row.cells) > 2 and not row.is_numbers):
            raise row.error(
                "has other columns; give a class or a file and its class, or head one column 'label'"
            )

    if len(rows[0].cells) > 1 and all(row.is_numbers for row in rows):
        return _by_position(_from_arrays([np.array([row.cells for row in rows], float)]), files)
    labels = _classes([row.cells[-1] for row in rows], names)
    if len(rows[0].cells) == 1:
        return _by_position(labels, files)
    return [labels[index] for index in _rows_of(files, rows, endings)]


def _without_heading(rows: list[_Row], names: set[str], endings: _Endings) -> list[_Row]:
    """The rows of data. Below a heading that marks the labels, just those and the column of files."""
    above = takewhile(lambda row: not any(_is_class(cell, names) for cell in row.cells), rows)
    heading = next((row for row in above if any(map(_HEADING.fullmatch, row.cells))), None)
    if heading is None:
        rows = [_Row(row.line, list(filter(None, row.cells))) for row in rows]
        # Were the first line a mistyped label and no heading, one would be missing, which is refused.
        return rows[1:] if len(rows) > 1 and not _is_class(rows[0].cells[-1], names) else rows

    rows = [row for row in rows if row.line > heading.line]
    columns = [n for n, cell in enumerate(heading.cells) if _HEADING.fullmatch(cell)]
    if len(columns) > 1:
        raise heading.error("heads several columns as labels; keep one")
    others = [n for n, cell in enumerate(heading.cells) if cell and n not in columns]
    if endings and others:
        columns.insert(0, max(others, key=lambda n: sum(_parts(row.cell(n)) in endings for row in rows)))
    return [_Row(row.line, [row.cell(n) for n in columns], is_headed=True) for row in rows]


def _cells(line: str, names: set[str]) -> list[str]:
    """Commas, semicolons, tabs or else spaces part the columns. `# ` starts a comment, as in np.savetxt."""
    if line.strip() in names:
        return [line.strip()]
    if line.partition(" ")[0] == "#":
        return []
    delimiter = next((each for each in "\t;," if each in line), None)
    if delimiter is None and not line.startswith('"'):
        return line.split() if all(map(_NUMBER.fullmatch, line.split())) else line.strip().rsplit(maxsplit=1)
    try:
        [cells] = csv.reader([line], delimiter=delimiter or " ", skipinitialspace=True)
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def _is_class(word: str, names: set[str]) -> bool:
    return word in names or _NUMBER.fullmatch(word) is not None


def _classes(words: Sequence[str], names: Sequence[str]) -> list[int]:
    named = classes_named(words, names)
    if not all(map(_NUMBER.fullmatch, words)):
        if named is None:
            raise InputError("The labels mix class names and numbers; give one or the other.")
        return named
    numbers = _from_arrays([np.array(words, float)])
    if named not in (None, numbers) and max(numbers) < len(names):
        raise InputError("The labels could be class numbers or names; give numbers, and leave out --names.")
    return named or numbers


def _by_position(labels: list[int], files: Sequence[Path]) -> list[int]:
    """`files` are sorted by their numbers, which is how labels go unless the digits are part of a code."""
    as_text = sorted(files, key=lambda file: [composed(part) for part in file.parts])
    if as_text == list(files) or len(labels) != len(files):
        return labels
    patterns = {re.sub(r"\d+", "0", file.stem) for file in files}
    if len(patterns) == 1 or all(pattern.count("0") <= 1 for pattern in patterns):
        log.info("Files take their labels in the order of their numbers, with 2 before 10.")
        return labels
    if len({len(file.stem) for file in files}) > 1:
        raise InputError("The files sort differently by number and as text; name each before its label.")
    by_file = dict(zip(as_text, labels, strict=True))
    return [by_file[file] for file in files]


def _endings(files: Sequence[Path]) -> _Endings:
    """The files that each end of a path stands for, with or without its suffix."""
    endings = defaultdict(set)
    for file in files:
        for path in (file.absolute(), file.absolute().with_suffix("")):
            parts = tuple(map(composed, path.parts))
            for start in range(len(parts)):
                endings[parts[start:]].add(file)
    return dict(endings)


def _parts(cell: str) -> tuple[str, ...]:
    return PurePosixPath(cell.replace("\\", "/")).parts


def _rows_of(files: Sequence[Path], rows: Sequence[_Row], endings: _Endings) -> list[int]:
    """The row that names each file."""
    if not files:
        raise rows[0].error("names a file; give the folder of those files as --images")
    found: dict[Path, int] = {}
    for index, row in enumerate(rows):
        matches = endings.get(_parts(row.cells[0]), set())
        if len(matches) != 1:
            raise row.error(f"names {len(matches)} of the samples; give one file's path within --images")
        if found.setdefault(min(matches), index) != index:
            raise row.error("names its file a second time; give one line for each")
    for file in files:
        if file not in found:
            raise InputError(f"No line names {file}; give one for each sample.")
    return [found[file] for file in files]
