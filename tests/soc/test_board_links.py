"""What only a board would show: its UART bit by bit, and its Etherbone at the speed of the wire.

The SoC is the ECPIX-5's, with DDR3.
"""

import pytest
from litex.tools.litex_server import RemoteServer
from litex.tools.remote import comm_udp

from litenpu.link import RemoteDevice
from litenpu.soc.sim import Options, Simulator
from tests.soc.kit import LOOPBACK, classifier, small_board
from tests.soc.wire import Cable

FRAMING = 70
"""Bytes around the words of a record, from the preamble to the CRC."""


@pytest.fixture(scope="module")
def soc():
    with Simulator(small_board("ecpix5"), options=Options(serial_phy=True, ethernet=True)) as simulator:
        yield simulator


def test_an_inference_through_the_real_uart(soc, caplog):
    case = classifier(0, soc.board)
    with RemoteDevice(LOOPBACK, soc.port, selftest=False) as device:
        case.check(device, device.load(case.image.device))
    assert "failed" not in caplog.text


def longest_frames_of_a_load(soc):
    """Loads and runs a model through Etherbone. Returns the largest sizes of frames that left together."""
    comm = comm_udp.CommUDP(server=LOOPBACK)
    comm.socket = cable = Cable(soc)  # with a socket in place, it opens none of its own
    server = RemoteServer(comm, LOOPBACK, 0)
    server.open()
    server.start(1)

    case = classifier(1, soc.board)
    with RemoteDevice(*server.socket.getsockname(), selftest=False) as device:
        case.check(device, device.load(case.image.device))
    assert max(map(len, cable.trains)) == 2
    return max(cable.trains)


@pytest.mark.filterwarnings("ignore:setDaemon")
def test_a_load_through_etherbone_in_the_longest_bursts(soc, caplog):
    assert longest_frames_of_a_load(soc) == [FRAMING + 4 * 255, FRAMING + 4]
    assert "failed" not in caplog.text


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:setDaemon")
def test_a_load_through_litexs_own_etherbone_with_its_buffer_of_16_words(caplog):
    with Simulator(small_board("ecpix5"), options=Options(ethernet=True, stock_etherbone=True)) as soc:
        assert longest_frames_of_a_load(soc) == [FRAMING + 4 * 15, FRAMING + 4]
    assert "failed" not in caplog.text
