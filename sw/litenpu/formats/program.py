"""Reading an image's steps and a program's commands."""

from collections.abc import Iterator
from types import SimpleNamespace

from litenpu.formats.commands import COMMANDS, OPCODE, Opcode, Region
from litenpu.formats.config import WORD_BYTES
from litenpu.formats.image import HEADER, STEP


def region_sizes(header: SimpleNamespace) -> dict[Region, int]:
    return {
        Region.IMAGE: header.size,
        Region.SCRATCH: header.scratch_bytes,
        Region.INPUT: header.input_bytes,
        Region.OUTPUT: header.output_bytes,
    }


def read_steps(image: bytes) -> list[SimpleNamespace]:
    header = HEADER.unpack(image)
    return [STEP.unpack(image, header.steps + index * STEP.size) for index in range(header.step_count)]


def read_commands(program: bytes) -> Iterator[SimpleNamespace]:
    """Each command in turn. One that is unknown or cut short raises ValueError."""
    offset = 0
    while offset < len(program):
        layout = COMMANDS[Opcode(program[offset] % (1 << OPCODE.bits))]
        yield layout.unpack(program, offset)
        offset += layout.size


def dma_spans(load: SimpleNamespace) -> Iterator[slice]:
    """The whole DMA words that each row of a LOAD reads from its region."""
    for row in range(load.rows):
        start = load.address + row * load.pitch
        stop = start + load.length
        yield slice(start - start % WORD_BYTES, stop + -stop % WORD_BYTES)
