"""What only a board would show: its UART bit by bit, and its Etherbone at the speed of the wire.

The SoC is the ECPIX-5's, with DDR3.
"""

import pytest
from litex.tools.litex_server import RemoteServer
from litex.tools.remote import comm_udp

from litenpu.link import RemoteDevice
from litenpu.link.bus import BURST_BYTES, ETHERBONE_BURSTS
from litenpu.soc.sim import Options, Simulator
from tests.soc.kit import LOOPBACK, classifier, small_board
from tests.soc.wire import Cable


@pytest.fixture(scope="module")
def soc():
    with Simulator(small_board("ecpix5"), options=Options(serial_phy=True, ethernet=True)) as simulator:
        yield simulator


def test_an_inference_through_the_real_uart(soc, caplog):
    case = classifier(0, soc.board)
    with RemoteDevice(LOOPBACK, soc.port, timeout=60) as device:
        case.check(device, device.load(case.image.device))
    assert "failed" not in caplog.text


@pytest.mark.filterwarnings("ignore:setDaemon")
def test_a_load_through_etherbone_with_the_longest_bursts_back_to_back(soc, caplog):
    comm = comm_udp.CommUDP(server=LOOPBACK)
    comm.socket = cable = Cable(soc.frames)  # with a socket in place, it opens none of its own
    server = RemoteServer(comm, LOOPBACK, 0)
    server.open()
    server.start(1)

    case = classifier(1, soc.board)
    with RemoteDevice(*server.socket.getsockname(), timeout=20) as device:
        case.check(device, device.load(case.image.device))
    assert "failed" not in caplog.text
    assert max(sum(size > BURST_BYTES for size in train) for train in cable.trains) == ETHERBONE_BURSTS
