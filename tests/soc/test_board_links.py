"""What only a board would show: its UART bit by bit, and its Etherbone at the speed of the wire.

The SoC is the ECPIX-5's, with DDR3. Frames pass through a socket pair, and reach no network.
"""

import struct
import zlib
from ipaddress import IPv4Address

import pytest
from litex.tools.litex_server import RemoteServer
from litex.tools.remote import comm_udp

from litenpu.link import RemoteDevice
from litenpu.link.bus import BURST_BYTES, ETHERBONE_BURSTS
from litenpu.soc.sim import Options, Simulator
from litenpu.soc.system import IP_ADDRESS, MAC_ADDRESS, UDP_PORT
from tests.soc.kit import LOOPBACK, classifier, small_board

PREAMBLE = bytes([0x55] * 7 + [0xD5])
IPV4, ARP = b"\x08\x00", b"\x08\x06"
BOARD_MAC, BOARD_IP = MAC_ADDRESS.to_bytes(6), IPv4Address(IP_ADDRESS).packed
HOST_MAC, HOST_IP = bytes([2, 0, 0, 0, 0, 1]), (IPv4Address(IP_ADDRESS) + 1).packed


@pytest.fixture(scope="module")
def soc():
    with Simulator(small_board("ecpix5"), options=Options(serial_phy=True, ethernet=True)) as simulator:
        yield simulator


def frame(kind, payload):
    body = (BOARD_MAC + HOST_MAC + kind + payload).ljust(60, b"\0")
    return PREAMBLE + body + zlib.crc32(body).to_bytes(4, "little")


def udp_frame(payload):
    def header(checksum):
        return struct.pack(">BBHIBBH", 0x45, 0, 28 + len(payload), 0, 64, 17, checksum) + HOST_IP + BOARD_IP

    checksum = -sum(struct.unpack(">10H", header(0))) % 0xFFFF
    return frame(
        IPV4, header(checksum) + struct.pack(">4H", UDP_PORT, UDP_PORT, 8 + len(payload), 0) + payload
    )


class Cable:
    """Stands for a UDP socket. It holds frames until an answer is awaited, so that they leave together."""

    def __init__(self, frames):
        self.frames, self.held, self.trains = frames, [], []
        frames.settimeout(30)

    def sendto(self, payload, address):
        self.held.append(udp_frame(bytes(payload)))

    def recvfrom(self, size):
        self.trains.append([len(held) for held in self.held])
        while self.held:
            self.frames.send(self.held.pop(0))
        while True:
            received = self.frames.recv(size).removeprefix(PREAMBLE)
            assert zlib.crc32(received[:-4]).to_bytes(4, "little") == received[-4:]
            if received[12:14] == IPV4:
                return received[42 : 34 + int.from_bytes(received[38:40])], None
            answer = struct.pack(">H2sBBH", 1, IPV4, 6, 4, 2) + HOST_MAC + HOST_IP + BOARD_MAC + BOARD_IP
            self.frames.send(frame(ARP, answer))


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
