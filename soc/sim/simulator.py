"""Starts and stops the two processes of a simulated SoC: the harness and its litex_server."""

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

from litenpu.errors import DeviceError
from litenpu.files import replacing
from litenpu.formats.boards import Board
from litenpu.link import RemoteDevice
from litenpu.link.bus import LinkError
from litenpu.link.mailbox import Mailbox
from litenpu.link.server import ServerBus
from litenpu.soc.mailbox import TICK_HZ
from litenpu.soc.sim.builder import built_simulator
from litenpu.soc.sim.options import Options

LOOPBACK = "127.0.0.1"
START_SECONDS = 600
STOP_SECONDS = 60
ANSWER_SECONDS = 60
"""The timeout of its clients. This link loses nothing, but on a busy machine it can be late."""


def _start(command: Sequence[str | Path], **arguments: Any) -> subprocess.Popen[bytes]:
    """Start a child that ends when its standard input closes, as it does however this process ends."""
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **arguments)


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


@contextmanager
def _reserved(port: int) -> Iterator[int]:
    """Bind a port without listening, so that the system gives it to nobody while no server runs on it."""
    with socket.socket() as placeholder:
        placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            placeholder.bind((LOOPBACK, port))
        except (OSError, OverflowError):
            raise DeviceError(f"Port {port} is in use or not allowed: name another one.") from None
        yield placeholder.getsockname()[1]


class Simulator:
    """A context manager that runs a board's SoC, with a litex_server on the loopback `port`.

    port     None takes any free one
    trace    a VCD file for the waveform of the spans in which the core is busy; it appears at the end
    program  C files to run in place of the job server; `console()` gives what they print
    """

    def __init__(
        self,
        board: Board,
        port: int | None = None,
        trace: str | Path | None = None,
        *,
        program: Sequence[str | Path] = (),
        options: Options | None = None,
    ) -> None:
        self.board = board
        self.port = port or 0
        self._trace = None if trace is None else Path(trace).resolve()
        self._program = [Path(path) for path in program]
        self._options = replace(options or Options(), waveform=trace is not None, standalone=bool(program))
        self._server: subprocess.Popen[bytes] | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self.port = stack.enter_context(_reserved(self.port))
            waveform = stack.enter_context(self._waveform_file())
            built = stack.enter_context(built_simulator(self.board, self._options, self._program))
            self.csr_csv = built.csr_csv
            """The register map, for LiteX's own tools."""
            self._start_harness(stack, built.harness, built.memories, waveform)
            stack.callback(self.stop_server)
            self.restart_server()
            if self._trace is not None and not self._program:
                self._waive_selftest()
            self._stack = stack.pop_all()
        return self

    def _waive_selftest(self) -> None:
        """It would fill the waveform before the first model has run."""
        try:
            with closing(ServerBus(LOOPBACK, self.port, ANSWER_SECONDS)) as bus:
                mailbox = Mailbox(bus, "the simulator")
                mailbox.mark_tested()
                mailbox.status()
        except LinkError as error:
            raise DeviceError(f"The simulator does not answer ({error}): start it again.") from None

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        if isinstance(error, KeyboardInterrupt):
            self._stack.__exit__(kind, error, traceback)
        else:
            self._stack.close()  # The waveform of a job that failed is whole, and worth keeping.

    @contextmanager
    def _waveform_file(self) -> Iterator[str]:
        if self._trace is None:
            yield ""
            return
        with replacing(self._trace) as draft:
            yield str(draft)
            if self._harness.returncode:
                raise DeviceError(f"The simulator could not finish {self._trace}: see if its disk is full.")

    def _start_harness(self, stack: ExitStack, harness: Path, memories: Path, waveform: str) -> None:
        self._console = stack.enter_context(TemporaryFile("a+b"))  # noqa: SIM115
        with ExitStack() as handed_over:
            listener = handed_over.enter_context(socket.create_server((LOOPBACK, 0)))
            self.serial_port: int = listener.getsockname()[1]
            """The loopback port at which litex_server finds the SoC's serial link."""
            sockets = [listener.fileno(), -1]
            if self._options.ethernet:
                ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                self.frames = stack.enter_context(ours)
                """With `Options.ethernet`: one frame a message, from its preamble to its checksum."""
                sockets[1] = handed_over.enter_context(theirs).fileno()
            numbers = [
                round(1000 * self.board.system_mhz),
                round(1000 * self.board.array_mhz),
                TICK_HZ,
                *sockets,
            ]
            self._harness = _start(
                [harness, *map(str, numbers), waveform],
                cwd=memories,
                stdout=self._console,
                pass_fds=[number for number in sockets if number >= 0],
            )
        stack.callback(_stop, self._harness)

    def stop_server(self) -> None:
        if self._server is not None:
            _stop(self._server)
            self._server = None

    def restart_server(self) -> None:
        """Start a fresh litex_server on the same port. The SoC runs on."""
        self.stop_server()
        self.check()
        script = Path(__file__).with_name("server.py")
        command = [
            sys.executable,
            "-P",
            str(script),
            f"socket://{LOOPBACK}:{self.serial_port}",
            str(self.port),
        ]
        self._server = _start(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        report = self._server.stdout
        assert report is not None
        line = report.readline() if select.select([report], [], [], START_SECONDS)[0] else b""
        if not line:
            raise DeviceError(f"litex_server did not start on port {self.port}: try another port.")
        self.port = int(line)

    def check(self) -> None:
        """Fail if the simulation has ended."""
        if self._harness.poll() is not None:
            raise DeviceError(f"The simulator ended with status {self._harness.returncode}: start it again.")

    def connect(self, *, selftest: bool = True) -> RemoteDevice:
        """A client that restarts this simulator's server if the link hangs."""
        return RemoteDevice(
            LOOPBACK, self.port, timeout=ANSWER_SECONDS, restart_server=self.restart_server, selftest=selftest
        )

    def console(self, until: str = "", seconds: float = 600) -> str:
        """All that the program has printed, once there is a whole line with `until` in it."""
        deadline = time.monotonic() + seconds
        while True:
            ended = self._harness.poll() is not None
            # The harness writes through the same open file, and so moves its position.
            console = self._console.fileno()
            printed = os.pread(console, os.fstat(console).st_size, 0)
            text = printed.decode(errors="replace").replace("\r\n", "\n")
            if until in text[: text.rfind("\n") + 1]:
                return text
            if ended:
                self.check()
            if time.monotonic() > deadline:
                raise DeviceError(
                    f"The program did not print {until!r} in {seconds} s, only {text[-200:]!r}."
                )
            time.sleep(0.05)
