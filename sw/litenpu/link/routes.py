"""From the name of a target to the way there."""

import re

from litenpu.errors import InputError
from litenpu.link.bus import Route
from litenpu.link.media import BAUD, UDP_PORT
from litenpu.link.server import Server
from litenpu.link.uart import SerialPort
from litenpu.link.udp import UdpAddress

BAUD_RATES = range(9600, 100_000_001)
PORTS = range(1, 65536)


def parse_route(target: str) -> Route:
    """`HOST:PORT` of a litex_server, `udp://ADDRESS[:PORT]`, or a serial port's `/PATH[@BAUD]`."""
    if found := re.fullmatch(r"(/[^\0@]+)(?:@([0-9]{1,9}))?", target):
        if (baud := int(found[2] or BAUD)) in BAUD_RATES:
            return SerialPort(found[1], baud)
        raise InputError(f"A link cannot run at {baud:,} baud; give from 9,600 to 100,000,000.")
    found = re.fullmatch(r"(udp://)?([\w.-]+)(?::([0-9]{1,5}))?", target)
    if found and (port := int(found[3] or (UDP_PORT if found[1] else 0))) in PORTS:
        return UdpAddress(found[2], port) if found[1] else Server(found[2], port)
    raise InputError(
        f"{target!r} is not a target; give sim, emulator, a serial port such as /dev/ttyUSB0, udp://ADDRESS, "
        "or HOST:PORT of a litex_server."
    )
