"""Writes the pictures of `--draw`, and replaces nothing but earlier ones."""

import io
import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from litenpu.errors import InputError
from litenpu.files import write_atomically
from litenpu.inputs.folders import composed

_MAKER = ("Software", "LiteNPU")
_STEM_BYTES = 200


def drawing_paths(folder: Path, inputs: Sequence[Path]) -> list[Path]:
    """A file for each input: `cat.png` for `cat.jpg`, or else `cat-2.png`, and so on. It makes the folder."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder} ({error.strerror}); choose another.") from None
    taken = {_key(path) for path in inputs}
    paths = []
    for path in inputs:
        stem = path.stem.encode(errors="replace")[:_STEM_BYTES].decode(errors="ignore")
        choices = (folder / f"{stem}{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
        paths.append(next(each for each in choices if _key(each) not in taken and _is_free(each)))
        taken.add(_key(paths[-1]))
    return paths


def save_drawing(path: Path, picture: Image.Image) -> None:
    file, notes = io.BytesIO(), PngInfo()
    notes.add_text(*_MAKER)
    picture.save(file, "PNG", pnginfo=notes, compress_level=3)
    write_atomically(path, file.getvalue())


def _key(path: Path) -> str:
    """Equal for paths that some file system takes for the same."""
    return composed(os.path.realpath(path)).casefold()


def _is_free(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return not os.path.lexists(path)
    try:
        with Image.open(path, formats=["PNG"]) as picture:
            return _MAKER in picture.info.items()
    except Exception:  # Pillow's decoders raise errors of many kinds.
        return False
