"""What the client asks of LiteX's own server, and what that asks of the board's link."""

import random
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from litex.tools.litex_server import RemoteServer

from litenpu.errors import DeviceError
from litenpu.formats.protocol import DESCRIPTOR, describe
from litenpu.link import RemoteDevice
from litenpu.link.server import ServerBus
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import LOOPBACK, small_board

pytestmark = pytest.mark.filterwarnings("ignore:setDaemon")

DATA = random.Random(0).randbytes(4000)


class Comm:
    """A memory in place of a board. The server tells links apart by the names of their classes."""

    def __init__(self):
        self.words, self.commands = {}, []

    def open(self):
        pass

    def read(self, address, count, burst):
        self.commands.append(("read", count))
        return [self.words.get(address + 4 * index, 0) for index in range(count)]

    def write(self, address, words):
        self.commands.append(("write", len(words)))
        self.words.update({address + 4 * index: word for index, word in enumerate(words)})


class CommUART(Comm):
    pass


class CommUDP(Comm):
    pass


def serve(comm):
    server = RemoteServer(comm, LOOPBACK, 0)
    server.open()
    server.start(4)
    return server.socket.getsockname()


def test_no_answer_of_the_uart_is_longer_than_its_usb_chips_buffer():
    comm = CommUART()
    with closing(ServerBus(*serve(comm), PATIENCE_SECONDS)) as bus:
        bus.write(0x100, DATA)
        assert bus.read(0x100, len(DATA)) == DATA
    assert 256 < max(4 * count for kind, count in comm.commands if kind == "read") <= 512


@pytest.mark.parametrize(("buffer", "longest"), [(256, 255), (16, 15), (4, 3), (0, 3)])
def test_over_udp_each_write_fits_etherbones_buffer_and_has_it_to_itself(buffer, longest):
    comm = CommUDP()
    with closing(ServerBus(*serve(comm), PATIENCE_SECONDS)) as bus:
        bus.fit(DESCRIPTOR.unpack(describe(replace(small_board(), name="mine"), etherbone_words=buffer)))
        bus.write(0, DATA[:4])
        bus.write(4, DATA[4:])
        assert bus.read(0, len(DATA)) == DATA
    assert max(count for kind, count in comm.commands if kind == "write") == longest
    assert "writewrite" not in "".join(kind for kind, _ in comm.commands)


def test_a_fifth_client_is_told_that_the_server_is_full():
    address = serve(CommUART())
    with ExitStack() as others:
        for _ in range(4):
            others.enter_context(closing(ServerBus(*address, PATIENCE_SECONDS)))
        with pytest.raises(DeviceError, match=r"four clients at a time, and seems to be full.*close another"):
            RemoteDevice(*address, timeout=0.5)
