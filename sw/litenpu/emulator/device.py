"""The emulator as a `Device`: what the firmware does around the core."""

import time
import zlib
from collections.abc import Iterator, Sequence
from io import BytesIO

from litenpu.emulator import kernels
from litenpu.emulator.core import Core
from litenpu.errors import DeviceError
from litenpu.formats.boards import Board
from litenpu.formats.commands import Region
from litenpu.formats.device import Exam, Findings, Reply
from litenpu.formats.image import HEADER, VERSION, StepKind
from litenpu.formats.program import initial_state, read_steps, region_sizes


class Emulator:
    """Runs images for `board`'s core. It counts no cycles and leaves no trace."""

    def __init__(self, board: Board) -> None:
        self.board = board
        self._core = Core(board.config)
        self._jobs: list[_Job] = []
        self._warm: set[int] = set()
        """The handles whose SETUP steps the on-chip memories hold. They are of one group."""

    def load(self, image: bytes) -> int:
        header = HEADER.unpack(image)
        if header.version != VERSION:
            raise DeviceError("The image has another format version; compile the model again.")
        if header.fingerprint != self.board.config.fingerprint:
            raise DeviceError("The image was compiled for another core; compile it for this board.")
        self._jobs.append(_Job(image, self.board))
        return len(self._jobs) - 1

    def reset(self, handle: int) -> None:
        self._jobs[handle].state = self._jobs[handle].initial_state

    def run(
        self, handle: int, inputs: bytes, *, trace: bool = False, stop: tuple[int, int] | None = None
    ) -> Reply:
        job, start = self._jobs[handle], time.perf_counter()
        job.regions[Region.INPUT][: len(inputs)] = inputs
        job.regions[Region.SCRATCH][: len(job.state)] = job.state
        staying = {other for other in self._warm if self._jobs[other].group == job.group}
        warm, self._warm = handle in staying, set()
        for index, step in enumerate(job.steps if stop is None else job.steps[: stop[0] + 1]):
            if step.kind not in (StepKind.SETUP, StepKind.CORE):
                job.run_kernel(index)
            elif stop is not None and index == stop[0] and stop[1] < step.size:
                self._core.run(job.regions, step.offset, stop[1])
            elif step.kind == StepKind.CORE or not warm:
                program = job.regions[Region.IMAGE][step.offset : step.offset + step.size]
                _check_crc(zlib.crc32(program), step.command_crc)
                self._core.run(job.regions, step.offset, step.size)
                _check_crc(self._core.data_crc, step.data_crc)
        self._warm = staying | {handle}
        if stop is None:
            job.state = bytes(job.regions[Region.SCRATCH][: len(job.state)])
        return Reply(bytes(job.regions[Region.OUTPUT]), None, warm, seconds=time.perf_counter() - start)

    def run_many(self, handle: int, inputs: Sequence[bytes]) -> Iterator[Reply]:
        return (self.run(handle, each) for each in inputs)

    def read_map(self, address: int, size: int) -> bytes:
        return bytes(self._core.map[address : address + size])

    def read_region(self, handle: int, region: Region, offset: int, size: int) -> bytes:
        return bytes(self._jobs[handle].regions[region][offset : offset + size])

    def examine(self, exam: Exam) -> Findings:
        handle = self.load(exam.image)
        self._jobs[handle].regions[Region.OUTPUT][: len(exam.background)] = exam.background
        output = BytesIO(self.run(handle, b"").output)
        return Findings(tuple(zlib.crc32(output.read(len(answer))) for answer in exam.answers))

    def close(self) -> None:
        self._jobs.clear()


def _check_crc(actual: int, expected: int) -> None:
    if actual != expected:
        raise DeviceError("A step of the image fails its CRC; compile the model again.")


class _Job:
    """A loaded image with its regions."""

    def __init__(self, image: bytes, board: Board) -> None:
        header = HEADER.unpack(image)
        sizes, self.group = region_sizes(header), header.group or header.crc
        if sum(sizes.values()) > board.dram_bytes:
            raise DeviceError(f"The model does not fit the DRAM of {board.name}; choose a larger board.")
        self.steps = read_steps(image)
        self.state = self.initial_state = initial_state(image)
        self.regions = {region: bytearray(size) for region, size in sizes.items()}
        self.regions[Region.IMAGE][:] = image

    def run_kernel(self, index: int) -> None:
        step = self.steps[index]
        parameters = self.regions[Region.IMAGE][step.offset : step.offset + step.size]
        source = self.regions[step.source_region][step.source : step.source + step.source_bytes]
        try:
            result = kernels.run_kernel(StepKind(step.kind), bytes(parameters), bytes(source))
        except (ValueError, TypeError, LookupError, ArithmeticError):
            result = b""
        if len(result) != step.destination_bytes:
            raise DeviceError(f"Step {index} of the image has wrong parameters; compile the model again.")
        self.regions[step.destination_region][step.destination : step.destination + len(result)] = result
