"""Reading an image's steps and a program's commands."""

from collections.abc import Iterator
from types import SimpleNamespace

from litenpu.formats.commands import OPCODE_BITS, Command, Compute, Load, Opcode, Region
from litenpu.formats.config import WORD_BYTES, Config
from litenpu.formats.image import HEADER, STEP


def region_sizes(header: SimpleNamespace) -> dict[Region, int]:
    return {
        Region.IMAGE: header.size,
        Region.SCRATCH: header.scratch_bytes,
        Region.INPUT: header.input_bytes,
        Region.OUTPUT: header.output_bytes,
    }


def initial_state(image: bytes) -> bytes:
    header = HEADER.unpack(image)
    return image[header.initial_state : header.initial_state + header.state_bytes]


def read_steps(image: bytes) -> list[SimpleNamespace]:
    header = HEADER.unpack(image)
    return [STEP.unpack(image, header.steps + index * STEP.size) for index in range(header.step_count)]


def command_kinds(program: bytes) -> Iterator[tuple[int, type[Command]]]:
    """Each command's offset and class, the same for every core. An unknown one raises ValueError."""
    offset = 0
    while offset < len(program):
        kind: type[Command] = Load if Opcode(program[offset] % (1 << OPCODE_BITS)) is Opcode.LOAD else Compute
        yield offset, kind
        offset += kind.SIZE


def read_commands(program: bytes, config: Config) -> Iterator[Command]:
    """Each command in turn. One that is unknown or cut short raises ValueError."""
    return (kind.unpack(config, program, offset) for offset, kind in command_kinds(program))


def dma_spans(load: Load) -> Iterator[slice]:
    """The whole DMA words that each row of a LOAD reads from its region."""
    for row in range(load.rows):
        start = load.address + row * load.pitch
        stop = start + load.length
        yield slice(start - start % WORD_BYTES, stop + -stop % WORD_BYTES)
