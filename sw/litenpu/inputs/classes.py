"""Matches one folder a class to a model's classes, or refuses."""

import itertools
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from litenpu.errors import InputError
from litenpu.inputs.folders import Folder
from litenpu.inputs.names import classes_named

log = logging.getLogger(__name__)

_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def labelled_files(root: Folder, count: int, names: Sequence[str]) -> list[tuple[Path, int]]:
    """Each sample with its class, of which the model has `count`. They take turns, so any start is even."""
    strays = list(root.files)
    while len(root.folders) == 1 and _leads_on(root.folders[0], count, names):
        [root] = root.folders
        strays += root.files
    if not root.folders:
        raise InputError(f"{root.path} has no folders; put each class in its own folder, or pass --labels.")
    folders = sorted(root.folders, key=lambda folder: folder.name)
    classes = _classes(root.path, folders, count, names)

    columns = [[(file, label) for file in f.samples()] for f, label in zip(folders, classes, strict=True)]
    if not any(columns):
        raise InputError(f"The folders in {root.path} hold no samples; fill them, or pass --labels.")
    if strays:
        log.warning("Samples in no class's folder are left out (%d), such as %s.", len(strays), strays[0])
    if empty := [folder.name for folder, column in zip(folders, columns, strict=True) if not column]:
        log.warning("The folders %s count as classes, but hold no samples.", empty)
    return [pair for row in itertools.zip_longest(*columns) for pair in row if pair]


def _leads_on(folder: Folder, count: int, names: Sequence[str]) -> bool:
    """Whether a lone folder is on the way to the classes, and not a class itself."""
    is_class = folder.name in names or (folder.name.isdecimal() and int(folder.name) < count)
    return bool(folder.folders) and not is_class


def _classes(path: Path, folders: Sequence[Folder], count: int, names: Sequence[str]) -> list[int]:
    """A folder's class is its place in `names`, or else its own number, or else its place in sorted order."""
    own = [folder.name for folder in folders]
    if (named := classes_named(own, names)) is not None:
        return named
    are_numbers = all(name.isdecimal() for name in own)
    if _are_parts(folders, names, are_numbers):
        raise InputError(
            f"The folders in {path} look like parts of a data set, not classes; give one of them, such as "
            f"{folders[0].path}, or if they are the classes, list them in --names."
        )
    if are_numbers:
        return [int(name) for name in own]
    if names:
        unknown = next(folder.path for folder in folders if folder.name not in names)
        raise InputError(f"{unknown} is not one of the class names; rename it, or leave out --names.")
    if len(folders) != count:
        raise InputError(
            f"{path} has {len(folders)} class folders, but the model has {count} classes; "
            "pass --names, or name each folder by its class's number."
        )
    return list(range(count))


def _are_parts(folders: Sequence[Folder], names: Sequence[str], are_numbers: bool) -> bool:
    """Whether they are named like train and test, or share folders with as good a claim to be classes."""
    inner = Counter(each.name for folder in folders for each in folder.folders)
    shared = [name for name, times in inner.items() if times >= min(2, len(folders))]
    rivals = [name for name in shared if not are_numbers or name in names or name.isdecimal()]
    return len(rivals) > 1 or all(folder.name.lower() in _SPLITS for folder in folders)
