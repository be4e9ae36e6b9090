"""Reads a `.config` file: the text from which ecppack makes the bitstream."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

Place = tuple[int, int]
"""A tile's column and row."""


@dataclass
class TextConfig:
    settings: defaultdict[Place, dict[str, str]] = field(default_factory=lambda: defaultdict(dict))
    """Each place's enums and words by name. Those of a group of tiles stand at each of its places."""
    tile_types: defaultdict[Place, set[str]] = field(default_factory=lambda: defaultdict(set))
    memories: dict[int, list[int]] = field(default_factory=dict)
    """The block RAMs' contents by their WID, nine bits an entry."""

    @classmethod
    def read(cls, path: Path) -> Self:
        config = cls()
        for section in re.split(r"^\.", path.read_text(), flags=re.MULTILINE):
            head, _, body = section.partition("\n")
            if head.startswith("bram_init"):
                config.memories[int(head.split()[1])] = [int(entry, 16) for entry in body.split()]
            elif head.startswith("tile"):
                values = dict(re.findall(r"^(?:enum|word): (\S+) (\S+)", body, flags=re.MULTILINE))
                for row, column, kind in re.findall(r"R(\d+)C(\d+):(\w+)", head):
                    config.settings[int(column), int(row)] |= values
                    config.tile_types[int(column), int(row)].add(kind)
        return config


def name_device(path: Path, device: str) -> None:
    """Say which chip the file is for. A chip refuses a bitstream with another's name."""
    path.write_text(re.sub(r"^\.device .*", f".device {device}", path.read_text(), count=1))
