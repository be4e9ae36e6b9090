"""Bytes to and from the SoC's bus through LiteX's client, with an error where that gives zeros."""

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from litex.tools.litex_client import RemoteClient

from litenpu.link.pace import stretched

BURST_BYTES = 4 * 255
"""The most that one Etherbone record holds."""

SLOWEST_BYTES_A_SECOND = 5000
"""Writes are not acknowledged, so a read waits for those before it. This is half of 115,200 baud."""

READ_BYTES = 8 * 62
"""A UART's answer has no flow control. This fits an FT231X's buffer of 512, and fills whole USB packets."""

DEFAULT_ETHERBONE_WORDS = 4
"""The buffer of LiteEth's Etherbone, if nobody asks for more."""


class LinkError(Exception):
    """Something was lost or damaged between the client and the SoC. Trying again may help."""


class NoAnswer(LinkError):
    """The server is gone, or hangs."""


class NoGreeting(NoAnswer):
    """The server listens, and has no thread free for this client."""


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


class Bus:
    """One connection to a litex_server. After a `LinkError` it must be replaced: its answers may be stale."""

    def __init__(self, host: str, port: int, timeout: float) -> None:
        self.timeout = timeout
        self._unconfirmed_bytes = 0
        try:
            self._client: Any = _Client(host, port, timeout)
        except (OSError, UnicodeError) as error:
            raise NoAnswer(getattr(error, "strerror", None) or str(error)) from None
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
        self._over_udp = greeting.startswith(b"CommUDP")
        self.etherbone_words = 0
        """The SoC's buffer for one record, if it is known."""

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        on_the_way = stretched(self._unconfirmed_bytes / SLOWEST_BYTES_A_SECOND, self.timeout)
        self._client.socket.settimeout(self.timeout + on_the_way)
        try:
            yield
        except OSError as error:
            raise NoAnswer(error.strerror or str(error)) from None
        except (ValueError, IndexError, AttributeError, AssertionError, NotImplementedError, struct.error):
            # LiteX's decoder checks little, and fails wherever a damaged packet leads it.
            raise LinkError("an answer was malformed") from None

    def read(self, address: int, size: int) -> bytes:
        """Read whole words."""
        data = bytearray()
        for start in range(0, size, READ_BYTES):
            count = min(READ_BYTES, size - start) // 4
            with self._guarded():
                data += struct.pack(f"<{count}I", *self._client.read(address + start, count))
            self._unconfirmed_bytes = 0
        return bytes(data)

    def write(self, address: int, data: bytes, window: int | None = None) -> None:
        """Write whole words, with at most `window` bursts on their way at a time."""
        burst_bytes = BURST_BYTES
        if self._over_udp:
            # Nothing holds UDP back, and Etherbone locks up unless a burst and its address fit its buffer.
            burst_bytes, window = 4 * ((self.etherbone_words or DEFAULT_ETHERBONE_WORDS) - 1), 1
        for start in range(0, len(data), burst_bytes):
            if window and self._unconfirmed_bytes > (window - 1) * burst_bytes:
                self.read(address + start, 4)
            burst = data[start : start + burst_bytes]
            self._unconfirmed_bytes += len(burst)
            with self._guarded():
                self._client.write(address + start, list(struct.unpack(f"<{len(burst) // 4}I", burst)))
