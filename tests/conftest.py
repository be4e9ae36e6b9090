"""Fixtures for the whole suite: simulated SoCs that start once, and the command line."""

import json
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from litenpu.cli import execute
from litenpu.client.targets import choose_board
from litenpu.link import RemoteDevice
from tests.kit.patience import PATIENCE_SECONDS


@pytest.fixture(scope="session", autouse=True)
def patient_clients():
    """A client that names no timeout talks to a simulator here, which a busy machine can hold up."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(RemoteDevice.__init__.__kwdefaults__, "timeout", PATIENCE_SECONDS)
        yield


@pytest.fixture(scope="session")
def simulators():
    """`simulators(board, array)` is that board's `Simulator`. Tests share it, so must not break it."""
    from litenpu.soc.sim import Simulator

    running = {}

    def get(board="ulx3s", array=None):
        if (board, array) not in running:
            running[board, array] = stack.enter_context(Simulator(choose_board(board, array)))
        return running[board, array]

    with ExitStack() as stack:
        yield get


@pytest.fixture(scope="session")
def simulator(simulators):
    """The default board's simulator."""
    return simulators()


@pytest.fixture(scope="session")
def sim_target(simulator):
    """That simulator, as a `--target`."""
    return f"localhost:{simulator.port}"


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def refusal(self, status=2):
        """The one line of an error with this exit status."""
        assert self.status == status, self.err
        [line] = [line for line in self.err.splitlines() if line.startswith("Error: ")]
        assert self.err.endswith(line + "\n")
        return line


@pytest.fixture
def cli(capsys):
    """Runs `litenpu` with the given arguments, in this process."""

    def run(*arguments):
        capsys.readouterr()
        status = execute(["--debug", *map(str, arguments)])
        return Outcome(status, *capsys.readouterr())

    return run
