import time
from functools import partial
from types import SimpleNamespace

import pytest
from litex.tools.litex_client import RemoteClient

from litenpu.link import connection, mailbox, remote, series, server
from litenpu.link.mailbox import Mailbox, has_work
from litenpu.link.pace import Forecast, Pace
from litenpu.soc.sim import Options, Simulator
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import open_bus, small_board, write_register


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
def quick_board(soc, monkeypatch):
    """As on a board, work is over when its cycles say so: a client's sleep lasts until the SoC is idle."""

    def sleep(seconds):
        with open_bus(soc) as bus:
            bus._client.read = partial(RemoteClient.read, bus._client)  # which `traffic` does not count
            box = Mailbox(bus, "")
            time.sleep(0.02)  # so that the job has come
            while has_work(box.status()):
                time.sleep(0.02)

    for module in mailbox, series:
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=time.monotonic, sleep=sleep))


@pytest.fixture
def whole_series(monkeypatch):
    """However slow the simulator is, a series takes all the inputs that it has entries for."""
    monkeypatch.setattr(remote, "SERIES_SECONDS", 1e6)


@pytest.fixture
def polls(monkeypatch):
    """An item for each read of `status`. No result is read before such a poll has shown that it is there."""
    made, status = [], Mailbox.status
    monkeypatch.setattr(Pace, "forecast", lambda pace, start, runs: Forecast(start))
    monkeypatch.setattr(Mailbox, "status", lambda box: made.append(box) or status(box))
    return made


@pytest.fixture
def traffic(monkeypatch):
    """What clients ask of litex_server: ("read" or "write", address, words) for each request."""
    requests = []
    read, write = server._Client.read, server._Client.write

    def counted_read(self, address, count):
        requests.append(("read", address, count))
        return read(self, address, count)

    def counted_write(self, address, words):
        requests.append(("write", address, len(words)))
        write(self, address, words)

    monkeypatch.setattr(server._Client, "read", counted_read)
    monkeypatch.setattr(server._Client, "write", counted_write)
    return requests
