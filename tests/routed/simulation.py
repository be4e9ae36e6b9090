"""Runs a build's routed design under Verilator, behind litex_server on a pseudo-terminal."""

import os
import shutil
import subprocess
import sys
import tty
from contextlib import ExitStack, contextmanager
from pathlib import Path

from litenpu.link import RemoteDevice
from litenpu.soc import tools
from litenpu.soc.generate import TOP
from litenpu.soc.sim import server
from litenpu.soc.system import BAUD
from tests.routed.board import Board
from tests.routed.rom import shorten_memory_test

LIMIT_PS = 40_000_000_000
"""3 million cycles of 75 MHz."""

TIMEOUT_SECONDS = 600
DRAM_BYTES = 512 << 20

CELLS = Path(__file__).with_name("cells.v")
_SOURCES = (CELLS, CELLS.with_name("drams.v"), CELLS.with_name("harness.cpp"))


class RoutedDevice(RemoteDevice):
    """The real client, except that an image goes straight into the DRAM's model."""

    def __init__(self, port, dram, **options):
        self._dram = dram
        super().__init__("127.0.0.1", port, timeout=TIMEOUT_SECONDS, **options)

    def _send(self, mailbox, address, data):
        os.pwrite(self._dram, data, address - mailbox.descriptor.dram)


def compile_board(design, build, folder):
    """Make `folder/harness` from the design that was routed in `build`."""
    shutil.rmtree(folder, ignore_errors=True)
    shorten_memory_test(design, build, folder / "firmware")
    board = Board(design, (build / f"{TOP}.lpf").read_text())
    for name, text in {"board.v": board.text(), **board.memories}.items():
        (folder / name).write_text(text)
    for source in _SOURCES:
        shutil.copy(source, folder)
    verilator = [
        *("verilator", "--cc", "--exe", "--build", "--top-module", "board", "-o", "../harness", "-O3"),
        *("--x-assign", "fast", "--x-initial", "fast", "--no-timing", "--no-decoration", "--assert"),
        *("-Wno-lint", "-Wno-style", "-Wno-MULTIDRIVEN"),
        # Every file includes a header with all the nets, so few files are quicker.
        *("--output-split", "500000", "--output-split-cfuncs", "2000"),
        *("-MAKEFLAGS", "OPT_FAST=-O1 OPT_SLOW=-O0", "board.v", *(source.name for source in _SOURCES)),
    ]
    tools.run("Compiling the routed design", verilator, folder / "verilator.log")
    return board


@contextmanager
def running(board, folder, **options):
    """A client of the compiled `board`, just configured. `folder/harness.log` says how it ended."""
    with ExitStack() as stack:

        def start(*command, **arguments):
            child = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, cwd=folder, **arguments)
            stack.callback(child.communicate)
            return child

        dram = stack.enter_context((folder / "dram.bin").open("w+b"))
        dram.truncate(DRAM_BYTES)
        log = stack.enter_context((folder / "harness.log").open("wb"))
        near, far = os.openpty()
        stack.callback(os.close, far)
        tty.setraw(far)
        terminal, clocks = os.ttyname(far), (f"{period},{delay}" for period, delay in board.clocks)
        files = near, dram.fileno()
        harness = start("./harness", *files, BAUD, LIMIT_PS, *clocks, pass_fds=files, stdout=log)
        os.close(near)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        link = start(sys.executable, "-P", server.__file__, terminal, 0, **pipes)
        try:
            yield stack.enter_context(RoutedDevice(int(link.stdout.readline()), dram.fileno(), **options))
        finally:
            assert not harness.poll(), (folder / "harness.log").read_text()
