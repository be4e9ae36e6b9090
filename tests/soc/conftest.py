import pytest

from litenpu.link import bus
from litenpu.soc.sim import Options, Simulator
from tests.soc.kit import small_board


@pytest.fixture
def soc():
    """A small simulated SoC, fresh from power-on, that a test may break."""
    with Simulator(small_board(), options=Options(faults=True)) as simulator:
        yield simulator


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
