"""The way through a litex_server, by LiteX's client, with an error where that gives zeros."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from litex.tools.litex_client import RemoteClient

from litenpu.link.bus import Bus, LinkError, NoAnswer, no_answer
from litenpu.link.media import Etherbone, Uart
from litenpu.link.pace import stretched

SLOWEST_BYTES_A_SECOND = 5000
"""Writes are not acknowledged, so a read waits for those before it. This is half of 115,200 baud."""


class NoGreeting(NoAnswer):
    """The server listens, and has no thread free for this client."""


@dataclass(frozen=True)
class Server:
    host: str
    port: int

    remedy = "restart it, and check the board's power and cable"

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def peer(self) -> str:
        return f"litex_server at {self}"

    def open(self, timeout: float) -> Bus:
        return ServerBus(self.host, self.port, timeout)

    def unreachable(self, error: NoAnswer) -> str:
        if isinstance(error, NoGreeting):
            remedy = "close another client, or restart it if there is none"
            return f"{self.peer} does not greet ({error}): {remedy}."
        remedy = "start `litenpu sim` or litex_server there, or name another target"
        return f"No litex_server answers at {self} ({error}): {remedy}."


class _Client(RemoteClient):
    """RemoteClient with bounded waits, and without the csr.csv that it would take from the current folder."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self.base_address, self.csr_bus_address_width, self.debug = 0, 32, False
        self.socket = socket.create_connection((host, port), timeout)
        self.binded = True
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def receive_packet(self, connection: socket.socket, address_bytes: int) -> bytes:
        packet: bytes = RemoteClient.receive_packet(self, connection, address_bytes)
        if not packet:
            raise NoAnswer("a read got no answer")
        return packet


class ServerBus(Bus):
    """The server does not tell its baud rate, so a UART is taken to run at that of our boards."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        super().__init__(Uart(through_server=True), timeout)
        try:
            self._client: Any = _Client(host, port, timeout)
        except (OSError, UnicodeError) as error:
            raise no_answer(error) from None
        try:
            with self._guarded():
                try:
                    greeting = self._client.socket.recv(128)
                except TimeoutError:
                    raise NoGreeting("it takes four clients at a time, and seems to be full") from None
            if not greeting.startswith(b"Comm"):
                raise NoAnswer("it does not greet as litex_server does")
        except LinkError:
            self.close()
            raise
        if greeting.startswith(b"CommUDP"):
            self.medium = Etherbone(through_server=True)

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        on_the_way = stretched(self._unconfirmed_bytes / SLOWEST_BYTES_A_SECOND, self.timeout)
        self._client.socket.settimeout(self.timeout + on_the_way)
        try:
            yield
        except OSError as error:
            raise no_answer(error) from None
        except (ValueError, IndexError, AttributeError, AssertionError, NotImplementedError, struct.error):
            # LiteX's decoder checks little, and fails wherever a damaged packet leads it.
            raise LinkError("an answer was malformed") from None

    def _fetch(self, address: int, size: int) -> bytes:
        with self._guarded():
            return struct.pack(f"<{size // 4}I", *self._client.read(address, size // 4))

    def _store(self, address: int, data: bytes) -> None:
        with self._guarded():
            self._client.write(address, list(struct.unpack(f"<{len(data) // 4}I", data)))
