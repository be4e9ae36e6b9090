"""What only a board would show: its UART bit by bit, and its Etherbone at the speed of the wire.

The SoC is the ECPIX-5's, with DDR3.
"""

import random
from contextlib import closing

import pytest
from litex.tools.litex_server import RemoteServer
from litex.tools.remote import comm_udp

from litenpu.analysis.links import end_to_end
from litenpu.link import RemoteDevice
from litenpu.link.mailbox import Mailbox
from litenpu.link.media import Traffic
from litenpu.link.routes import parse_route
from litenpu.soc.sim import Options, Simulator
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import LOOPBACK, Proxy, classifier, small_board
from tests.soc.plugs import terminal, udp_port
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


@pytest.fixture
def serial(soc):
    """A proxy in front of the SoC's UART, which the server has left."""
    soc.stop_server()
    with closing(Proxy(soc.serial_port)) as proxy:
        yield proxy
    soc.restart_server()


def spare_dram(bus):
    return Mailbox(bus, "").descriptor.dram + (1 << 24)


def test_a_serial_port_needs_no_server(soc, serial, whole_series, caplog):
    case = classifier(0, soc.board)
    with terminal(serial.port) as path, RemoteDevice(path, selftest=False) as device:
        case.check_many(device, device.load(case.image.device), 5)
        device._connection.status()  # so that the lock has been given back
    assert "failed" not in caplog.text


@pytest.mark.full
def test_a_write_fills_the_uarts_line_with_data(soc, serial):
    data = random.Random(0).randbytes(1200)
    with terminal(serial.port) as path, closing(parse_route(path).open(PATIENCE_SECONDS)) as bus:
        address = spare_dram(bus)
        before = serial.passed["up"]
        bus.write(address, data)
        assert bus.read(address + 700, 500) == data[700:]
        assert len(data) / (serial.passed["up"] - before) > 0.97


def test_udp_needs_no_server(soc, whole_series, caplog):
    case = classifier(2, soc.board)
    with udp_port(soc) as plug, RemoteDevice(plug.target, selftest=False) as device:
        case.check_many(device, device.load(case.image.device), 7)
        device._connection.status()
    assert "failed" not in caplog.text


def test_udp_takes_a_packet_for_each_kilobyte_and_loses_none_at_the_speed_of_the_wire(soc):
    data = random.Random(1).randbytes(12 * 1020)
    with udp_port(soc) as plug, closing(parse_route(plug.target).open(PATIENCE_SECONDS)) as bus:
        address = spare_dram(bus)
        plug.up.clear()
        bus.write(address, data)
        assert bus.read(address, len(data)) == data
    assert len(plug.up) == 12 + 2 + 12


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_read_over_udp_outlives_a_lost_packet(soc, direction):
    with udp_port(soc) as plug, closing(parse_route(plug.target).open(PATIENCE_SECONDS)) as bus:
        address, losses = spare_dram(bus), [direction]
        bus.write(address, b"kept")
        bus.timeout = 10
        plug.lose = lambda way, packet: way in losses and packet[10] + packet[11] == 2 and not losses.clear()
        assert bus.read(address, 8)[:4] == b"kept"
    assert not losses


@pytest.mark.full
def test_an_input_that_udp_loses_is_sent_again(soc, caplog):
    case = classifier(2, soc.board)
    with udp_port(soc) as plug, RemoteDevice(plug.target, selftest=False) as device:
        handle, lost = device.load(case.image.device), []
        plug.lose = lambda way, packet: (
            way == "up" and packet[10] > 20 and not lost and not lost.append(packet)
        )
        case.check(device, handle, 3)
        device._connection.status()
    assert "the input in DRAM fails its CRC" in caplog.text


def counted(case, soc, link):
    return next(
        each.traffic for each in end_to_end(case.image.device, soc.board, 1) if each.link.name == link
    )


def test_estimate_counts_the_traffic_over_udp(soc, polls):
    case = classifier(2, soc.board)
    with udp_port(soc) as plug, RemoteDevice(plug.target, selftest=False) as device:
        handle = device.load(case.image.device)
        device._connection.status()
        plug.up.clear(), plug.down.clear(), polls.clear()
        case.check(device, handle)
        device._connection.status()
    poll_bytes = len(polls) * (plug.up[-1] + plug.down[-1])
    found = Traffic(sum(plug.up + plug.down) - poll_bytes, len(plug.down) - len(polls))
    assert counted(case, soc, "Ethernet, direct") == found


@pytest.mark.filterwarnings("ignore:setDaemon")
def test_estimate_counts_the_servers_round_trips_over_udp(soc, polls):
    case, cable = classifier(2, soc.board), Cable(soc)
    with RemoteDevice(*serve(cable), selftest=False) as device:
        handle = device.load(case.image.device)
        cable.trains.clear(), polls.clear()
        case.check(device, handle)
        device._connection.status()
    assert counted(case, soc, "Ethernet, litex_server").round_trips == len(cable.trains) - len(polls)


def serve(cable):
    comm = comm_udp.CommUDP(server=LOOPBACK)
    comm.socket = cable  # with a socket in place, it opens none of its own
    server = RemoteServer(comm, LOOPBACK, 0)
    server.open()
    server.start(1)
    return server.socket.getsockname()


def longest_frames_of_a_load(soc):
    """Loads and runs a model through Etherbone. Returns the largest sizes of frames that left together."""
    case, cable = classifier(1, soc.board), Cable(soc)
    with RemoteDevice(*serve(cable), selftest=False) as device:
        case.check(device, device.load(case.image.device))
        device._connection.status()
    assert max(map(len, cable.trains)) <= (5 if soc._options.serial_phy else 2)
    return max(cable.trains)


@pytest.mark.filterwarnings("ignore:setDaemon")
def test_a_load_through_etherbone_in_the_longest_bursts(soc, caplog):
    assert longest_frames_of_a_load(soc)[:2] == [FRAMING + 4 * 255] * 2
    assert "failed" not in caplog.text


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:setDaemon")
def test_a_load_through_litexs_own_etherbone_with_its_buffer_of_16_words(caplog):
    with Simulator(small_board("ecpix5"), options=Options(ethernet=True, stock_etherbone=True)) as soc:
        assert longest_frames_of_a_load(soc) == [FRAMING + 4 * 15, FRAMING + 4]
    assert "failed" not in caplog.text


@pytest.mark.full
def test_the_colorlights_shorter_queue_to_the_phy_never_runs_dry(caplog):
    data = random.Random(0).randbytes(4000)
    with (
        Simulator(small_board("colorlight-i9"), options=Options(ethernet=True)) as soc,
        udp_port(soc) as plug,
    ):
        with closing(parse_route(plug.target).open(PATIENCE_SECONDS)) as bus:
            address = Mailbox(bus, "").descriptor.dram + (1 << 22)
            bus.write(address, data)
            assert bus.read(address, len(data)) == data
        assert max(plug.down) > 1000
        with RemoteDevice(plug.target, selftest=False) as device:
            case = classifier(2, soc.board)
            case.check(device, device.load(case.image.device))
    assert "failed" not in caplog.text
