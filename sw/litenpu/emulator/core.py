"""The core's memories and its sequencer. Each command finishes before the next one starts."""

import functools
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.emulator import functions, output_stage
from litenpu.emulator.array import Walk, segments_of
from litenpu.errors import DeviceError
from litenpu.formats.commands import Command, Compute, Fault, Load, Region, Target, awaits_ring, memory_bytes
from litenpu.formats.config import Config
from litenpu.formats.program import dma_spans, read_commands

Regions = Mapping[Region, bytearray]


class CoreFault(DeviceError):
    """The core stopped at command `index` of its program."""

    def __init__(self, fault: Fault, index: int) -> None:
        cause = fault.name.lower().replace("_", " ")
        super().__init__(f"The core stopped at command {index} ({cause}); compile the model again.")
        self.fault, self.index = fault, index


@functools.lru_cache(maxsize=16)
def _decode(program: bytes, config: Config) -> list[Command | None]:
    """A program's commands, ending with None at a bad one."""
    commands: list[Command | None] = []
    try:
        for command in read_commands(program, config):
            if command.problem(config):
                return [*commands, None]
            commands.append(command)
    except ValueError:
        return [*commands, None]
    return commands


class Core:
    """`map` is the map memory, and `data_crc` covers the checked loads of the last program."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.memories = {target: bytearray(size) for target, size in memory_bytes(config).items()}
        self.map = self.memories[Target.RING] = self.memories[Target.MAP]
        self.data_crc = 0
        self._held = np.zeros(config.pool_slots * config.lanes, np.int64)
        self._ring: Load | None = None
        self._index = 0

    def run(self, regions: Regions, offset: int, size: int) -> None:
        """Run the program of `size` bytes at `offset` in the IMAGE region."""
        self.data_crc = 0
        if offset + size > len(regions[Region.IMAGE]):
            raise CoreFault(Fault.READ_OUTSIDE_REGION, 0)
        commands = _decode(bytes(regions[Region.IMAGE][offset : offset + size]), self.config)
        for self._index, command in enumerate(commands):
            if command is None:
                raise CoreFault(Fault.BAD_COMMAND, self._index)
            if isinstance(command, Load):
                self.load(command, regions)
            else:
                self.compute(command, regions)

    def load(self, load: Load, regions: Regions) -> None:
        """Run a LOAD. The rows of a RING arrive as its COMPUTE asks for them."""
        region = regions.get(load.region, bytearray())
        if load.address + (load.rows - 1) * load.pitch + load.length > len(region):
            raise CoreFault(Fault.READ_OUTSIDE_REGION, self._index)
        if load.checked:
            for span in dma_spans(load):
                self.data_crc = zlib.crc32(region[span], self.data_crc)
        if load.target == Target.RING:
            self._ring = load
        elif load.target != Target.NONE:
            self._copy_rows(load, regions, range(load.rows))

    def walk(self, command: Compute) -> Walk:
        """The steps of a COMPUTE, from the segments that are loaded now."""
        return _walk(self.config, command, segments_of(command, self.memories[Target.SEGMENTS]))

    def compute(self, command: Compute, regions: Regions) -> None:
        """Run a COMPUTE."""
        walk = self.walk(command)
        ring = self._ring if awaits_ring(command) else None
        arrived = 0

        def fill(row: int) -> None:
            nonlocal arrived
            assert ring is not None
            needed = min(ring.rows, max(arrived, command.top + row * command.row_stride + command.span))
            self._copy_rows(ring, regions, range(arrived, needed))
            arrived = needed

        elements = [walk.fetch(self.map, rows, fill if ring else None) for rows in walk.row_batches()]
        if ring is not None:
            self._copy_rows(ring, regions, range(arrived, ring.rows))
            self._ring = None
        sums = walk.sums(elements, self.memories[Target.WEIGHTS])
        if command.resume or command.hold:
            places, used = output_stage.slots(command, sums.shape[2], self.config)
            sums += self._held[places] * command.resume
            if command.hold:
                self._held[places[:, used]] = sums[:, used]
                return
        if command.function:
            addresses, results = functions.run(walk, sums, self.memories)
            addresses = addresses[..., None] + np.arange(1 + command.wide_output)
            self._write(command, addresses.ravel(), _as_bytes(command, results).ravel(), regions)
        else:
            addresses, used = _addresses(walk)
            results = output_stage.finish(command, sums, self.config, self.memories)
            self._write(command, addresses, _as_bytes(command, results)[:, used], regions)

    def _copy_rows(self, load: Load, regions: Regions, rows: range) -> None:
        memory, region = self.memories[load.target], regions[load.region]
        for row in rows:
            slot = row % load.ring_rows if load.target == Target.RING else row
            source = load.address + row * load.pitch
            start = (load.destination + slot * load.destination_pitch) % len(memory)
            data = region[source : source + load.length]
            while data:
                piece, data = data[: len(memory) - start], data[len(memory) - start :]
                memory[start : start + len(piece)] = piece
                start = 0

    def _write(
        self, command: Compute, addresses: NDArray[np.int64], data: NDArray[np.uint8], regions: Regions
    ) -> None:
        if not command.to_dram:
            np.frombuffer(self.map, np.uint8)[addresses % len(self.map)] = data
            return
        region = regions.get(command.region, bytearray())
        if command.region not in (Region.SCRATCH, Region.OUTPUT) or addresses.max(initial=-1) >= len(region):
            raise CoreFault(Fault.WRITE_OUTSIDE_REGION, self._index)
        np.frombuffer(region, np.uint8)[addresses] = data


def _as_bytes(command: Compute, results: NDArray[Any]) -> NDArray[np.uint8]:
    return results.astype("<i2" if command.wide_output else "i1", order="C").view(np.uint8)


_walk = functools.lru_cache(maxsize=256)(Walk)


@functools.lru_cache(maxsize=16)
def _addresses(walk: Walk) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    return output_stage.addresses(walk.command)
