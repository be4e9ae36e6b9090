"""What a host and the job server say to each other, over a link that may lose or change any byte.

The host reads the descriptor, takes the lock, writes a job to the mailbox's registers, polls `status`, and
reads the reply. A run's reply also stands in DRAM, right before its output. Jobs and replies end in the
CRC-32 of their other bytes.
"""

import zlib
from enum import IntEnum
from types import SimpleNamespace

from litenpu.formats.boards import NAME_BYTES, Board
from litenpu.formats.config import CONFIG, Config
from litenpu.formats.layout import Field, Layout

DESCRIPTOR_ADDRESS = 0xCE00_0000
"""The one bus address that a host must know."""

MAGIC = int.from_bytes(b"LNPU", "little")
VERSION = 3
"""It also goes up with the image's version, so that a client knows at once that a bitstream is too old."""

LEASE_SECONDS = 3
"""The lock falls free after this long without a poll or a transfer."""

ALL_STEPS = 0xFFFF_FFFF


class JobKind(IntEnum):
    """RESERVE finds or makes room for an image, OPEN checks what was written there, and RUN runs it.

    TRACE is RUN with counters. LOCATE gives the address and CRC of a part of a region.

    An image has several entries, each an input, a reply and an output. RUN uses the first. SERIES runs all up
    to entry `index` that have not run since the RUN whose `sequence` was `index` less, so a later SERIES may
    replace a job that has not been taken.
    """

    RESERVE = 1
    OPEN = 2
    LOCATE = 3
    RUN = 4
    TRACE = 5
    SERIES = 6


class State(IntEnum):
    """What the job server is doing."""

    BOOTING = 0
    IDLE = 1
    WORKING = 2


class Status(IntEnum):
    """The outcome of a job, or of a call to the C driver."""

    OK = 0
    BAD_JOB = 1
    NOT_LOADED = 2
    NO_ROOM = 3
    DRAM_FAILED = 4
    MISALIGNED = 5
    UNREACHABLE = 6
    TOO_SMALL = 7
    BAD_IMAGE = 8
    WRONG_VERSION = 9
    WRONG_CONFIG = 10
    CORRUPT_IMAGE = 11
    CORRUPT_INPUT = 12
    OUT_OF_RANGE = 13
    CORE_FAULT = 14
    TIMEOUT = 15
    KERNEL_FAILED = 16
    STATE_LOST = 17
    BUSY = 18
    CANCELLED = 19


MEANINGS = {
    Status.OK: "all is well",
    Status.BAD_JOB: "the job was damaged on its way",
    Status.NOT_LOADED: "the device does not hold the image",
    Status.NO_ROOM: "the image and its buffers do not fit the DRAM",
    Status.DRAM_FAILED: "the DRAM failed its memory test",
    Status.MISALIGNED: "a buffer is not aligned to 8 bytes, or where it must be, to a line",
    Status.UNREACHABLE: "a buffer lies outside the DRAM, where the DMA cannot reach",
    Status.TOO_SMALL: "a buffer is smaller than the image needs",
    Status.BAD_IMAGE: "the image is malformed",
    Status.WRONG_VERSION: "the image has another format version",
    Status.WRONG_CONFIG: "the image was compiled for another configuration of the core",
    Status.CORRUPT_IMAGE: "the image in DRAM fails its CRC",
    Status.CORRUPT_INPUT: "the input in DRAM fails its CRC, or the state does",
    Status.OUT_OF_RANGE: "the step or the bytes asked for lie outside the image's own",
    Status.CORE_FAULT: "the core stopped on a fault",
    Status.TIMEOUT: "the core did not finish",
    Status.KERNEL_FAILED: "a CPU kernel refused its parameters",
    Status.STATE_LOST: "the model's state is lost, as its last run did not finish",
    Status.BUSY: "a run is under way",
    Status.CANCELLED: "the run was cancelled",
}

REMEDIES = {
    Status.NO_ROOM: "use a board with more memory",
    Status.DRAM_FAILED: "check the board, and that the bitstream is the one for it",
    Status.BAD_IMAGE: "compile the model again",
    Status.WRONG_VERSION: "compile the model again",
    Status.WRONG_CONFIG: "compile the model for this device",
    Status.OUT_OF_RANGE: "check the call",
    Status.TIMEOUT: "check the array's clock and the DRAM",
    Status.KERNEL_FAILED: "compile the model again",
    Status.STATE_LOST: "call lnpu_reset",
}


def explain(status: Status) -> str:
    """The meaning of a status, and its remedy if it has one."""
    return ": ".join(texts[status] for texts in (MEANINGS, REMEDIES) if status in texts)


_CRC = Field("crc", 32, "CRC-32 of the bytes before it.")

DESCRIPTOR = Layout(
    "descriptor",
    144,
    (
        Field("magic", 32, "The bytes `LNPU`."),
        Field("version", 32, "The protocol version. It and the magic word never move."),
        Field("name", 8 * NAME_BYTES, "The board's name in UTF-8, padded with zeros."),
        Field("config", 8 * CONFIG.size, "The core's configuration."),
        Field("array_khz", 32, "The array's clock."),
        Field("system_khz", 32, "The clock of the CPU and the DRAM controller."),
        Field("dram_bytes", 32, "Size of the DRAM."),
        Field("port_bits", 16, "Width of the core's DRAM port."),
        Field("whole_words", 16, "1 if the DRAM has no byte masks, so that writing part of a word is slow."),
        Field("port_rate", 32, "Bytes that the port sustains in 1,000 system cycles."),
        Field("core", 32, "Address of the core's first register."),
        Field("map", 32, "Address of the window on the map memory."),
        Field("reset", 32, "Address of the register that resets the SoC, or 0."),
        Field("lock", 32, "Address of the mailbox's `lock`, or 0 in a SoC without the job server."),
        Field("unlock", 32, "Address of the mailbox's `unlock`."),
        Field("status", 32, "Address of the mailbox's `status`."),
        Field("tested", 32, "Address of the mailbox's `tested`."),
        Field("job", 32, "Address of the job's first word."),
        Field("reply", 32, "Address of the reply's first word."),
        Field("dram", 32, "Address of the DRAM."),
        Field("etherbone_words", 32, "Words that Etherbone's receive buffer holds, or 0 without one."),
        _CRC,
    ),
)

MAILBOX_MARK = 0xA5

MAILBOX_STATUS = Layout(
    "mailbox_status",
    4,
    (
        Field("state", 2, "The job server's `State`."),
        Field("waiting", 1, "A job was written and has not been taken."),
        Field("core_busy", 1, "The core is running a program."),
        Field("held", 1, "The lock was held before this read."),
        Field("wanted", 1, "Another client was refused the lock since it was taken."),
        Field("tested", 1, "The self-test has passed since the FPGA was configured."),
        Field("mark", 8, "Always 0xa5, which a dead bus does not give."),
        Field("ticket", 17, "How often the lock has fallen free since reset."),
    ),
)
"""What both `lock` and `status` read as. Reading `lock` takes it if it is free."""

JOB = Layout(
    "job",
    28,
    (
        Field("sequence", 32, "Any number, which the reply echoes."),
        Field("kind", 32, "A `JobKind`."),
        Field("image", 32, "The CRC in the image's header."),
        Field("index", 32, "RESERVE, SERIES: the last entry. LOCATE: the `Region`. RUN: the last step."),
        Field("size", 32, "RESERVE: bytes of the image. LOCATE: bytes. RUN: bytes of the last program."),
        Field("value", 32, "RESERVE: bytes of its other regions. LOCATE: offset. RUN: CRC of input + state."),
        _CRC,
    ),
)
"""Writing the last word hands the job over. RUN adds the two CRCs, and that of no state is 0. Each further
entry of a SERIES triples that value, and adds its input's CRC."""

WARM, WANTED = 1, 2
"""The bits of a run's `detail`."""

REPLY = Layout(
    "reply",
    32,
    (
        Field("magic", 32, "The bytes `LNPU`."),
        Field("sequence", 32, "The job's."),
        Field("status", 32, "A `Status`."),
        Field("value", 32, "RESERVE, LOCATE: the address. RUN: the cycles. A fault: the command's index."),
        Field("detail", 32, "RESERVE: it is there. RUN: 1 if warm, + 2 if `wanted`. A fault: the `Fault`."),
        Field("step", 32, "A fault: the step. RUN: CRC of the new state. Otherwise the boot mark."),
        Field("data_crc", 32, "LOCATE: CRC of those bytes. RUN: CRC of the output region."),
        _CRC,
    ),
)
"""The boot mark is the `sequence` of the first job since the SoC was reset."""


def seal(layout: Layout, **values: int) -> bytes:
    """Encode a record that ends in its own CRC."""
    return layout.pack(**values, crc=zlib.crc32(layout.pack(**values)[:-4]))


def unseal(layout: Layout, data: bytes) -> SimpleNamespace | None:
    """Decode such a record, or give None if it was damaged."""
    record = layout.unpack(data)
    return record if record.crc == zlib.crc32(data[: layout.size - 4]) else None


def describe(board: Board, **others: int) -> bytes:
    """The descriptor of a SoC. `others` are the fields that no board fixes."""
    return seal(
        DESCRIPTOR,
        magic=MAGIC,
        version=VERSION,
        name=int.from_bytes(board.name.encode()[:NAME_BYTES], "little"),
        config=int.from_bytes(board.config.pack(), "little"),
        array_khz=round(1000 * board.array_mhz),
        system_khz=round(1000 * board.system_mhz),
        dram_bytes=board.dram_bytes,
        port_bits=board.port_bits,
        whole_words=not board.byte_masks,
        port_rate=round(1000 * board.port_bytes_per_cycle),
        **others,
    )


def described_board(descriptor: SimpleNamespace) -> Board:
    """The board that a decoded descriptor stands for."""
    return Board(
        name=descriptor.name.to_bytes(NAME_BYTES, "little").rstrip(b"\0").decode(errors="replace"),
        config=Config.unpack(descriptor.config.to_bytes(CONFIG.size, "little")),
        array_mhz=descriptor.array_khz / 1000,
        system_mhz=descriptor.system_khz / 1000,
        dram_bytes=descriptor.dram_bytes,
        port_bits=descriptor.port_bits,
        port_bytes_per_cycle=descriptor.port_rate / 1000,
        byte_masks=not descriptor.whole_words,
    )
