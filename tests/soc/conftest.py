import pytest

from litenpu.link import bus, connection, mailbox
from litenpu.soc.sim import Options, Simulator
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import small_board, write_register


@pytest.fixture
def untested_soc(monkeypatch):
    """A small simulated SoC, fresh from power-on, that a test may break.

    It takes no byte while it is in reset, and its UARTBone does not count in seconds, so no client pauses.
    """
    monkeypatch.setattr(mailbox, "RESET_SECONDS", 0)
    monkeypatch.setattr(connection, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(mailbox, "BUSY_SECONDS", PATIENCE_SECONDS)
    with Simulator(small_board(), options=Options(faults=True)) as simulator:
        yield simulator


@pytest.fixture
def soc(untested_soc):
    """The same, marked so that no client runs the self-test."""
    write_register(untested_soc, "npu_mailbox_tested", 1)
    return untested_soc


@pytest.fixture
def device(soc):
    with soc.connect() as connected:
        yield connected


@pytest.fixture
def traffic(monkeypatch):
    """What clients ask of litex_server: ("read" or "write", address, words) for each request."""
    requests = []
    read, write = bus._Client.read, bus._Client.write

    def counted_read(self, address, count):
        requests.append(("read", address, count))
        return read(self, address, count)

    def counted_write(self, address, words):
        requests.append(("write", address, len(words)))
        write(self, address, words)

    monkeypatch.setattr(bus._Client, "read", counted_read)
    monkeypatch.setattr(bus._Client, "write", counted_write)
    return requests
