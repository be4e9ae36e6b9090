"""Writes the device's part of an image: the header, the code's data, its programs, steps and ports."""

import struct
import zlib
from collections.abc import Sequence

from litenpu.compiler.emission import Code, Program, Store
from litenpu.compiler.layers import Carry, CpuKernel
from litenpu.compiler.plan import Plan
from litenpu.formats.commands import Load, Region
from litenpu.formats.image import CRC_START, HEADER, MAGIC, PORT, STEP, VERSION, aligned
from litenpu.formats.program import dma_spans
from litenpu.image import Port


def assemble(
    plan: Plan, code: Code, inputs: Sequence[Port], outputs: Sequence[Port], states: Sequence[Carry]
) -> bytes:
    store, initial = Store(code.data), _initial_state(plan, states)
    steps = [
        _program(step, plan, store) if isinstance(step, Program) else _kernel(step, plan, store)
        for step in code.steps
    ]
    fields = {
        "magic": MAGIC,
        "version": VERSION,
        "fingerprint": plan.board.config.fingerprint,
        "scratch_bytes": plan.sizes[Region.SCRATCH],
        "input_bytes": plan.sizes[Region.INPUT],
        "output_bytes": plan.sizes[Region.OUTPUT],
        "steps": store.add(b"".join(steps)),
        "step_count": len(steps),
        "ports": store.add(b"".join(map(_port, (*inputs, *outputs)))),
        "input_count": len(inputs),
        "output_count": len(outputs),
        "state_bytes": len(initial),
        "initial_state": store.add(initial) if initial else 0,
        "size": len(store.data),
    }
    return _sealed(fields, bytes(store.data[HEADER.size :]))


def as_group(images: Sequence[bytes]) -> list[bytes]:
    """Images that were emitted together, each with a mark for the driver that follows from them all."""
    group = zlib.crc32(b"".join(images)) or 1
    return [_sealed(vars(HEADER.unpack(each)) | {"group": group}, each[HEADER.size :]) for each in images]


def _sealed(fields: dict[str, int], body: bytes) -> bytes:
    crc = zlib.crc32(body, zlib.crc32(HEADER.pack(**fields)[CRC_START:]))
    return HEADER.pack(**fields | {"crc": crc}) + body


def _initial_state(plan: Plan, states: Sequence[Carry]) -> bytes:
    data = b""
    for state in states:
        data = data.ljust(plan.locations[state.before].offset, b"\0") + state.initial
    return data.ljust(aligned(len(data)), b"\0")


def _program(program: Program, plan: Plan, store: Store) -> bytes:
    packed, data_crc = b"".join(command.pack(plan.board.config) for command in program.commands), 0
    for command in program.commands:
        for span in dma_spans(command) if isinstance(command, Load) and command.checked else ():
            data_crc = zlib.crc32(store.data[span], data_crc)
    crcs = {"command_crc": zlib.crc32(packed), "data_crc": data_crc}
    return STEP.pack(kind=program.kind, offset=store.add(packed), size=len(packed), **crcs)


def _kernel(kernel: CpuKernel, plan: Plan, store: Store) -> bytes:
    fields = {"kind": kernel.kind, "offset": store.add(kernel.parameters), "size": len(kernel.parameters)}
    for name, buffer in ("source", kernel.input), ("destination", kernel.writes):
        location = plan.locations[buffer]
        fields |= {
            f"{name}_region": location.region or 0,
            name: location.offset,
            f"{name}_bytes": buffer.size,
        }
    return STEP.pack(**fields)


def _port(port: Port) -> bytes:
    scale, zero_point = (
        (port.quantisation.scale, port.quantisation.zero_point) if port.quantisation else (1, 0)
    )
    return PORT.pack(
        offset=port.offset,
        size=port.size,
        element_bytes=port.dtype.itemsize,
        is_signed=port.dtype.kind == "i",
        scale_bits=int.from_bytes(struct.pack("<f", scale), "little"),
        zero_point=zero_point,
    )
