"""Writes the device's part of an image: data, programs, steps, ports and header."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from litenpu.compiler.layers import CpuKernel
from litenpu.compiler.schedule.placement import Placement
from litenpu.compiler.schedule.program import Refill, Schedule, Tenancy
from litenpu.compiler.schedule.task import Task
from litenpu.formats.commands import Compute, Load, Region, Target
from litenpu.formats.config import Config
from litenpu.formats.image import CRC_START, HEADER, MAGIC, PORT, STEP, VERSION, StepKind, aligned
from litenpu.formats.program import dma_spans
from litenpu.image import Port


class Assembler:
    """Add the steps in the order in which they run, and then `finish`."""

    def __init__(self, placement: Placement, config: Config) -> None:
        self.steps: list[bytes] = []
        self._placement, self._config = placement, config
        self._image = bytearray(placement.sizes[Region.IMAGE])
        self._offsets: dict[bytes, int] = {}
        self._program, self._data_crc = bytearray(), 0
        for buffer, location in placement.locations.items():
            if buffer.data is not None:
                self._image[location.offset : location.offset + len(buffer.data)] = buffer.data

    def setup(self, tenancies: Sequence[Tenancy]) -> None:
        for tenancy in tenancies:
            if tenancy.resident:
                data = b"".join(
                    piece.ljust(tenancy.memory.footprint(piece), b"\0") for piece in tenancy.resident
                )
                self._refill(tenancy.memory.target, data, 0, barrier=False)
        if self._program:
            self.end_program(StepKind.SETUP)

    def task(self, task: Task, index: int, schedule: Schedule) -> int:
        """Add a task to the current program, and return that program's size so far."""
        slot = schedule.slots[index]
        for load, barrier in slot.loads:
            if isinstance(load, Refill):
                self._refill(load.target, load.data, load.address, barrier)
            else:
                self._load(load.fields, barrier)
        fields: dict[str, Any] = {**task.fields, "wait": slot.wait}
        for tenancy in schedule.tenancies:
            fields[tenancy.memory.field] = tenancy.addresses.get(index, 0) // tenancy.memory.unit
        self._program += Compute(**fields).pack(self._config)
        return len(self._program)

    def end_program(self, kind: StepKind = StepKind.CORE) -> None:
        program = bytes(self._program)
        crcs = {"command_crc": zlib.crc32(program), "data_crc": self._data_crc}
        self.steps.append(STEP.pack(kind=kind, offset=self._store(program), size=len(program), **crcs))
        self._program, self._data_crc = bytearray(), 0

    def kernel(self, kernel: CpuKernel) -> None:
        fields = {
            "kind": kernel.kind,
            "offset": self._store(kernel.parameters),
            "size": len(kernel.parameters),
        }
        for name, buffer in (("source", kernel.input), ("destination", kernel.output)):
            location = self._placement.locations[buffer]
            fields |= {
                f"{name}_region": location.region or 0,
                name: location.offset,
                f"{name}_bytes": buffer.size,
            }
        self.steps.append(STEP.pack(**fields))

    def finish(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> bytes:
        sizes = self._placement.sizes
        fields = {
            "magic": MAGIC,
            "version": VERSION,
            "fingerprint": self._config.fingerprint,
            "scratch_bytes": sizes[Region.SCRATCH],
            "input_bytes": sizes[Region.INPUT],
            "output_bytes": sizes[Region.OUTPUT],
            "steps": self._store(b"".join(self.steps)),
            "step_count": len(self.steps),
            "ports": self._store(b"".join(map(_pack_port, (*inputs, *outputs)))),
            "input_count": len(inputs),
            "output_count": len(outputs),
            "size": len(self._image),
        }
        body = bytes(self._image[HEADER.size :])
        crc = zlib.crc32(body, zlib.crc32(HEADER.pack(**fields)[CRC_START:]))
        return HEADER.pack(**fields, crc=crc) + body

    def _store(self, data: bytes) -> int:
        if data not in self._offsets:
            self._offsets[data] = len(self._image)
            self._image += data.ljust(aligned(len(data)), b"\0")
        return self._offsets[data]

    def _refill(self, target: Target, data: bytes, address: int, barrier: bool) -> None:
        source = {
            "region": Region.IMAGE,
            "address": self._store(data),
            "length": aligned(len(data)),
            "pitch": 0,
        }
        self._load({**source, "target": target, "checked": 1, "rows": 1, "destination": address}, barrier)

    def _load(self, fields: Mapping[str, Any], barrier: bool) -> None:
        load = Load(barrier=barrier, **fields)
        self._program += load.pack(self._config)
        if load.checked:
            for span in dma_spans(load):
                self._data_crc = zlib.crc32(self._image[span], self._data_crc)


def _pack_port(port: Port) -> bytes:
    scale, zero_point = (
        (port.quantisation.scale, port.quantisation.zero_point) if port.quantisation else (1.0, 0)
    )
    return PORT.pack(
        offset=port.offset,
        size=port.size,
        element_bytes=port.dtype.itemsize,
        is_signed=port.dtype.kind != "u",
        scale_bits=int.from_bytes(struct.pack("<f", scale), "little"),
        zero_point=zero_point,
    )
