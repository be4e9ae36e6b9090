"""Finds the samples in a folder and below it, and says what it leaves out."""

import logging
import os
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from litenpu.errors import InputError
from litenpu.inputs.arrays import RAW_SUFFIXES
from litenpu.inputs.pictures import is_picture
from litenpu.inputs.sound import SOUND_SUFFIXES

log = logging.getLogger(__name__)

_ARRAY_SUFFIXES = (".npy", ".npz", *RAW_SUFFIXES)
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")


@dataclass(frozen=True)
class Folder:
    """`files` are the samples right in it."""

    path: Path
    files: list[Path]
    folders: list["Folder"]

    @property
    def name(self) -> str:
        return composed(self.path.name)

    def samples(self) -> list[Path]:
        """The samples at any depth, by name, with 2.png before 10.png."""
        files, waiting = [], [self]
        while waiting:
            folder = waiting.pop()
            files += folder.files
            waiting += folder.folders
        return sorted(files, key=lambda path: ([_by_number(part) for part in path.parts], path))


def composed(text: str) -> str:
    """One spelling of each accented letter. macOS stores names with the accents apart."""
    return unicodedata.normalize("NFC", text)


def _by_number(name: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", composed(name)))]


def scan(path: Path, ignore: Collection[Path] = (), *, sounds: bool = False) -> Folder:
    """The tree below `path`, without the files in `ignore`. Recordings count only with `sounds`.

    Links are followed last and each folder is read once, so that it keeps its own name and loops end.
    """
    root = Folder(path, [], [])
    ignored = {Path(os.path.realpath(each.parent), each.name) for each in ignore}
    others: list[Path] = []
    seen: dict[Path, Path] = {}
    waiting: deque[tuple[Folder, Folder | None]] = deque([(root, None)])
    while waiting:
        folder, parent = waiting.popleft()
        real = folder.path.resolve()
        if parent and any(each.resolve().is_relative_to(real) for each in _chain(parent.path, path)):
            continue
        if seen.setdefault(real, folder.path) != folder.path:
            log.warning("%s is left out, as it is the same folder as %s.", folder.path, seen[real])
            continue
        if parent:
            parent.folders.append(folder)
        try:
            for entry in filter(_is_visible, sorted(folder.path.iterdir())):
                if entry.is_dir():
                    add = waiting.append if entry.is_symlink() else waiting.appendleft
                    add((Folder(entry, [], []), folder))
                elif real / entry.name not in ignored:
                    (folder.files if _is_sample(entry, sounds) else others).append(entry)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename} ({error.strerror}); check the path.") from None

    if not root.samples() and any(each.suffix.lower() in SOUND_SUFFIXES for each in others):
        raise InputError(f"{path} holds recordings; pass --features to say what the model takes of them.")
    if others:
        kinds = Counter(each.suffix.lower() or "without a suffix" for each in others)
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(5))
        log.warning("Files that LiteNPU does not read are left out (%s), such as %s.", counts, others[0])
    if not root.samples():
        raise InputError(
            f"{path} holds no pictures, recordings, .npy or .bin files; give a folder that does."
        )
    return root


def _chain(path: Path, root: Path) -> list[Path]:
    """`path` and the folders that led to it."""
    return [path, *path.parents[: len(path.parts) - len(root.parts)]]


def _is_visible(path: Path) -> bool:
    return not path.name.startswith(".") and path.name.lower() not in _SYSTEM_FILES


def _is_sample(path: Path, sounds: bool) -> bool:
    return path.suffix.lower() in _ARRAY_SUFFIXES + (SOUND_SUFFIXES if sounds else ()) or is_picture(path)
