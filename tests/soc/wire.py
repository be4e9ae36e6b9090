"""Ethernet frames for the simulated PHY. They pass through a socket pair, and reach no network."""

import struct
import zlib
from ipaddress import IPv4Address
from typing import NamedTuple

from litenpu.soc.ethernet import IP_ADDRESS, MAC_ADDRESS, UDP_PORT
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import open_bus

PREAMBLE = bytes([0x55] * 7 + [0xD5])
IPV4, ARP = b"\x08\x00", b"\x08\x06"
ICMP, UDP = 1, 17
QUESTION, ANSWER = 1, 2


class Station(NamedTuple):
    mac: bytes
    ip: bytes


def station(number):
    return Station(bytes([2, 0, 0, 0, 0, number]), (IPv4Address(IP_ADDRESS) + number).packed)


BOARD = Station(MAC_ADDRESS.to_bytes(6), IPv4Address(IP_ADDRESS).packed)
EVERYONE = Station(b"\xff" * 6, b"\xff" * 4)
HOST = station(1)


def sealed(body):
    return PREAMBLE + body + zlib.crc32(body).to_bytes(4, "little")


def frame(kind, payload, sender=HOST, to=BOARD):
    return sealed((to.mac + sender.mac + kind + payload).ljust(60, b"\0"))


def arp_packet(operation, sender, target):
    return struct.pack(">H2sBBH", 1, IPV4, 6, 4, operation) + b"".join((*sender, *target))


def arp_frame(operation, sender=HOST, target=BOARD, to=BOARD):
    return frame(ARP, arp_packet(operation, sender, target), sender, to)


def ip_frame(protocol, payload, sender=HOST, to=BOARD):
    def header(checksum):
        fields = struct.pack(">BBHIBBH", 0x45, 0, 20 + len(payload), 0, 64, protocol, checksum)
        return fields + sender.ip + to.ip

    return frame(IPV4, header(-sum(struct.unpack(">10H", header(0))) % 0xFFFF) + payload, sender, to)


def udp_frame(payload, sender=HOST, to=BOARD, port=UDP_PORT):
    return ip_frame(UDP, struct.pack(">4H", port, port, 8 + len(payload), 0) + payload, sender, to)


class Cable:
    """Stands for a UDP socket. It holds frames until an answer is awaited, so that they leave together."""

    def __init__(self, simulator):
        self.frames, self.held, self.trains = simulator.frames, [], []
        self.frames.settimeout(PATIENCE_SECONDS)
        with open_bus(simulator) as bus:
            bus.read(0, 400)  # which takes the UART more cycles than the PHY needs to start

    def send(self, *frames):
        for each in frames:
            self.frames.send(each)

    def receive(self):
        """The board's next frame, without its CRC. Its ARP questions are answered on the way."""
        while True:
            whole = self.frames.recv(2048)
            body = whole[len(PREAMBLE) : -4]
            assert whole == sealed(body)
            if body[12:14] != ARP or body[21] != QUESTION:
                return body
            self.send(arp_frame(ANSWER, station(body[41] - BOARD.ip[3])))

    def sendto(self, payload, address):
        self.held.append(udp_frame(bytes(payload)))

    def recvfrom(self, size):
        train, self.held = self.held, []
        self.trains.append([len(each) for each in train])
        self.send(*train)
        body = self.receive()
        assert body[:6] == HOST.mac
        return body[42 : 34 + int.from_bytes(body[38:40])], None
