"""Writes the pages on commands and images from the layouts: `python -m litenpu.compiler.reference docs`."""

import inspect
import sys
from pathlib import Path

from litenpu.formats import commands, config, functions, image, kernels
from litenpu.formats.markdown import enumeration, layout_table, record_table
from litenpu.image.reference import schema_tables

_NOTE = "<!-- Generated: python -m litenpu.compiler.reference docs -->"

_COMMANDS = """\
# Commands

{note}

{introduction}

Fields are packed from bit 0 upwards, in little-endian bytes. [The compiler](compiler.md) writes the programs,
and [an image](image-format.md) holds them.

A command has the same size on every core, but a width marked † follows from the core's `Config`, and moves
the fields after it. The tables show the core of `ulx3s` and `ecpix5`. The core and the emulator
stop at a bad LOAD or COMPUTE with `BAD_COMMAND`. They do not check segments.

## LOAD

{load}

## COMPUTE

{compute}

## Segment

{segment}

## Constant

One channel's scale. Lane i of entry e is loaded at byte `(e * lanes + i) * {constant_size}`.

{constant}

## Table

A table takes {table_bytes} bytes as loaded. The low half of each DMA word holds four entries,
or one word of a function's table.

## Functions

{functions}

### Instruction

{instruction}

## Counters

The running totals of one program. With a TRACE region, one record is appended after each COMPUTE.

{counters}

## Enumerations

{enumerations}
"""

_IMAGE = """\
# The image format

{note}

A `.lnpu` file, from `litenpu compile`, has two parts. The first goes to the device as it is. The second stays
on the host, and holds names, shapes and the integer model. This page describes version {version}.

| the file is | LiteNPU |
|---|---|
| for this core and of this version | runs it |
| for another core, or of an older version | compiles it again from the model that it carries |
| of a newer version, or fails either CRC | refuses it |

## The device's part

Offsets count from the header's first byte, and everything is aligned to {word} bytes. Between the header and
the steps lie the programs of [commands](commands.md), the data that they load, and the kernels' parameters.
Commands hold offsets into regions, so an image runs wherever it is put.

### Header

Every version keeps the first four fields.

{header}

### Step

The firmware runs the steps in order.

{step}

{kinds}

### Port

{port}

### Kernel parameters

{kernel}

### Configuration

The fingerprint is the CRC-32 of these bytes.

{config}

## The host's part

It starts at the header's `size`: a little-endian CRC-32 of the rest of the file, then one
[MessagePack](https://msgpack.org) map. Each record below is a map with exactly these keys.

{schema}

### Notes

`notes` is MessagePack too. It lists the layers and where they lie on the chip, for `profile` and `--verify`.
Its fields are no part of the format: an image whose notes have other fields than this LiteNPU writes is
compiled again.

### Version 1

Its host's part is JSON and raw constants, which `sw/litenpu/image/version1.py` reads into the records above.
Its commands are encoded otherwise, so it is always compiled again.
"""


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    names = ("Opcode", "Region", "Target", "Operand", "Rounding", "Pool", "Fault")
    enumerations = (*(getattr(commands, name) for name in names), functions.Source, functions.Reduce)
    records = (commands.Load, commands.Compute, commands.Segment, functions.Instruction)
    image_layouts = (image.HEADER, image.STEP, image.PORT, kernels.KERNEL, config.CONFIG)
    return {
        "commands.md": _COMMANDS.format(
            note=_NOTE,
            introduction=inspect.getdoc(commands),
            functions=inspect.getdoc(functions),
            constant_size=commands.CONSTANT.size,
            table_bytes=commands.TABLE_BYTES,
            enumerations="\n\n".join(map(enumeration, enumerations)),
            **{layout.name: layout_table(layout) for layout in (commands.CONSTANT, commands.COUNTERS)},
            **{kind.__name__.lower(): record_table(kind, config.Config()) for kind in records},
        ),
        "image-format.md": _IMAGE.format(
            note=_NOTE,
            version=image.VERSION,
            word=config.WORD_BYTES,
            kinds=enumeration(image.StepKind),
            schema=schema_tables(),
            **{layout.name: layout_table(layout) for layout in image_layouts},
        ),
    }


if __name__ == "__main__":
    for name, text in pages().items():
        Path(sys.argv[1], name).write_text(text)
