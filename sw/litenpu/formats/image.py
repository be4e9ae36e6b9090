"""The part of an image that goes to the device: a header, steps, ports, programs and their data.

Offsets count from the header's first byte, and everything is aligned to a DMA word.
"""

from enum import IntEnum

from litenpu.formats.config import WORD_BYTES
from litenpu.formats.layout import Field, Layout

MAGIC = int.from_bytes(b"LNPU", "little")
VERSION = 2

LINE_BYTES = 32
"""The widest DRAM port's word. Regions that start on a multiple of it are read and written fastest."""


class StepKind(IntEnum):
    """SETUP loads what stays on chip, and is skipped until an image from outside its group has run."""

    SETUP = 0
    CORE = 1
    SOFTMAX = 2
    ARG_MAX = 3
    LOG_SOFTMAX = 4
    L2_NORMALIZATION = 5


HEADER = Layout(
    "header",
    64,
    (
        Field("magic", 32, "The bytes `LNPU`."),
        Field("version", 32, "The format version."),
        Field("crc", 32, "CRC-32 of the bytes from `fingerprint` up to `size`. It identifies the image."),
        Field("size", 32, "Bytes that go to the device."),
        Field("fingerprint", 32, "Fingerprint of the configuration that the image was compiled for."),
        Field("scratch_bytes", 32, "Size of the scratch region."),
        Field("input_bytes", 32, "Size of the input region, which holds every input."),
        Field("output_bytes", 32, "Size of the output region, which holds every output."),
        Field("steps", 32, "Offset of the steps."),
        Field("step_count", 32, "Number of steps."),
        Field("ports", 32, "Offset of the ports: the inputs, then the outputs."),
        Field("input_count", 32, "Number of inputs."),
        Field("output_count", 32, "Number of outputs."),
        Field("state_bytes", 32, "The scratch region starts with this much state, which a run updates."),
        Field("initial_state", 32, "Offset of what that holds before the first run."),
        Field("group", 32, "What images that share the on-chip memories have in common, or 0."),
    ),
)

CRC_START = next(position for field, position in HEADER.positions() if field.name == "fingerprint") // 8
"""The first byte that the header's CRC covers."""

STEP = Layout(
    "step",
    48,
    (
        Field("kind", 32, "A `StepKind`."),
        Field("offset", 32, "Offset of the core's program, or of the CPU kernel's parameters."),
        Field("size", 32, "Its size in bytes."),
        Field("command_crc", 32, "Core: CRC-32 of the program."),
        Field("data_crc", 32, "Core: CRC-32 of what its checked loads read, in order."),
        Field("source_region", 32, "CPU: the `Region` of the input."),
        Field("source", 32, "CPU: offset of the input."),
        Field("source_bytes", 32, "CPU: size of the input."),
        Field("destination_region", 32, "CPU: the `Region` of the output."),
        Field("destination", 32, "CPU: offset of the output."),
        Field("destination_bytes", 32, "CPU: size of the output."),
    ),
)

PORT = Layout(
    "port",
    24,
    (
        Field("offset", 32, "Offset in the input or output region."),
        Field("size", 32, "Size in bytes."),
        Field("element_bytes", 32, "Size of one element."),
        Field("is_signed", 32, "Whether the elements are signed."),
        Field("scale_bits", 32, "The quantisation scale, as the bits of a float."),
        Field("zero_point", 32, "The quantisation zero point.", signed=True),
    ),
)


def aligned(size: int, unit: int = WORD_BYTES) -> int:
    """`size` rounded up to whole units, by default DMA words."""
    return size + -size % unit
