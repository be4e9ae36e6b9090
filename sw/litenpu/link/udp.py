"""The way over UDP, straight to Etherbone."""

import errno
import secrets
import socket
import struct
import time
from contextlib import suppress
from dataclasses import dataclass

from litenpu.link.bus import Bus, NoAnswer, no_answer, swapped
from litenpu.link.media import UDP_PORT, Etherbone

QUESTIONS = 10
"""How often a read is sent within its timeout."""

_OPENING = bytes.fromhex("4e6f1044 00000000 000f")
"""Etherbone's magic, version 1 and widths of 32 bits, its padding, and a record's flags and byte enables."""


def _packet(writes: int, reads: int, base: int) -> bytes:
    """All that comes before a record's words. The answer to a read is a write to its `base`."""
    return _OPENING + struct.pack(">BBI", writes, reads, base)


@dataclass(frozen=True)
class UdpAddress:
    host: str
    port: int = UDP_PORT

    remedy = "check its power, its cable and its address, and that it has a LiteNPU's bitstream"

    def __str__(self) -> str:
        return f"udp://{self.host}" + f":{self.port}" * (self.port != UDP_PORT)

    @property
    def peer(self) -> str:
        return f"The board at {self}"

    def open(self, timeout: float) -> Bus:
        return UdpBus(self, timeout)

    def unreachable(self, error: NoAnswer) -> str:
        if getattr(error.__cause__, "errno", 0) == errno.EADDRINUSE:
            return (
                f"Another program has UDP port {self.port}, to which {self} answers: close it, or if it is "
                "litex_server, give its HOST:PORT as the target."
            )
        return f"Cannot reach {self} ({error}): check the address and the network."


class UdpBus(Bus):
    """LiteEth answers to its own port number. That is bound only on the address that leads to the board."""

    def __init__(self, board: UdpAddress, timeout: float) -> None:
        super().__init__(Etherbone(), timeout)
        self._tag = secrets.randbits(32)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        try:
            with socket.socket(type=socket.SOCK_DGRAM) as finder:
                finder.connect((board.host, board.port))
                self._socket.bind((finder.getsockname()[0], board.port))
                self._socket.connect(finder.getpeername())
        except (OSError, UnicodeError) as error:
            self.close()
            raise no_answer(error) from error

    def close(self) -> None:
        self._socket.close()

    def _fetch(self, address: int, size: int) -> bytes:
        self._tag = (self._tag + 1) % 2**32
        words = size // 4
        question = _packet(0, words, self._tag) + struct.pack(
            f">{words}I", *range(address, address + size, 4)
        )
        try:
            for _ in range(QUESTIONS):
                self._socket.send(question)
                with suppress(TimeoutError):
                    return self._answer(_packet(words, 0, self._tag), size)
        except OSError as error:
            raise no_answer(error) from None
        raise NoAnswer("a read got no answer")

    def _answer(self, header: bytes, size: int) -> bytes:
        """Late answers to earlier questions are passed over."""
        deadline = time.monotonic() + self.timeout / QUESTIONS
        while (seconds := deadline - time.monotonic()) > 0:
            self._socket.settimeout(seconds)
            packet = self._socket.recv(2048)
            if (
                packet.startswith(header[len(_OPENING) :], len(_OPENING))
                and len(packet) == len(header) + size
            ):
                return swapped(packet[len(header) :])
        raise TimeoutError

    def _store(self, address: int, data: bytes) -> None:
        try:
            self._socket.send(_packet(len(data) // 4, 0, address) + swapped(data))
        except OSError as error:
            raise no_answer(error) from None
