"""From the names that users give a board and a target to a `Board` and an open `Device`."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from litenpu.errors import InputError
from litenpu.files import read_file
from litenpu.formats.boards import BOARDS, Board, parse_board
from litenpu.formats.device import Device

LOCAL_TARGETS = ("sim", "emulator")

SYSTEM_MHZ = range(40, 81, 5)
"""What the PLL of every board can make exactly."""


def choose_board(name: str | Path, array: str | None = None, system_mhz: int | None = None) -> Board:
    """A board by its name or its file, with an array of `ROWSxCOLS` or a system clock in place of its own."""
    board = BOARDS[str(name)] if name in BOARDS else _read_board(Path(name))
    if system_mhz is not None:
        if system_mhz not in SYSTEM_MHZ:
            choices = ", ".join(map(str, SYSTEM_MHZ))
            raise InputError(f"The system clock cannot run at {system_mhz} MHz; choose one of {choices}.")
        board = replace(board, system_mhz=system_mhz)
    if array is None:
        return board
    size = re.fullmatch(r"(\d{1,4})[xX](\d{1,4})", array)
    if size is None:
        raise InputError(f"{array!r} is not an array size; write ROWSxCOLS, such as 8x8.")
    try:
        return board.with_array(int(size[1]), int(size[2]))
    except ValueError as error:
        raise InputError(f"An array of {array} cannot be built: {error}.") from None


def _read_board(path: Path) -> Board:
    if path.suffix.lower() != ".toml":
        raise InputError(
            f"There is no board {str(path)!r}; choose one of {', '.join(BOARDS)}, or a .toml file."
        )
    try:
        return parse_board(read_file(path, 1 << 20).decode("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} describes no board: {error}; see docs/boards.md.") from None


@contextmanager
def open_device(
    target: str, board: Board, trace: Path | None = None, *, selftest: bool = True
) -> Iterator[Device]:
    """A device, and the simulator behind it if there is one. A remote device reports its own board.

    With `selftest`, a SoC that has just started must first pass the short self-test.
    """
    if trace is not None and target != "sim":
        raise InputError(f"Only the simulator writes a waveform, not {target}; use the target sim.")
    device: Device
    with ExitStack() as stack:
        if target == "emulator":
            from litenpu.emulator import Emulator

            device = Emulator(board)
        elif target == "sim":
            from litenpu.soc.sim import Simulator

            device = stack.enter_context(Simulator(board, trace=trace)).connect(selftest=selftest)
        else:
            from litenpu.link import RemoteDevice

            device = RemoteDevice(target, selftest=selftest)
        stack.callback(device.close)
        yield device
