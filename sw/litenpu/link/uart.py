"""The way through a serial port, straight to UARTBone."""

import errno
import os
import struct
from contextlib import suppress
from dataclasses import dataclass

from serial import Serial

from litenpu.link.bus import Bus, NoAnswer, no_answer, swapped
from litenpu.link.media import BAUD, Uart

_WRITE, _READ = 1, 2
_HEADER = struct.Struct(">BBI")
"""The command, its words, and the address in words."""

_DRIVER_BYTES = 8192
"""What the system and the USB chip may have taken and not yet sent."""

_REMEDIES = {
    errno.EACCES: "join the group that owns it, usually dialout",
    errno.EWOULDBLOCK: "close the other program, or share the board through litex_server",
}


@dataclass(frozen=True)
class SerialPort:
    path: str
    baud: int = BAUD

    def __str__(self) -> str:
        return self.path

    @property
    def peer(self) -> str:
        return f"The board at {self}"

    @property
    def remedy(self) -> str:
        return (
            f"check its power and cable, that it has a LiteNPU's bitstream for {self.baud:,} baud, "
            "and that no litex_server or terminal has the port"
        )

    def open(self, timeout: float) -> Bus:
        return SerialBus(self, timeout)

    def unreachable(self, error: NoAnswer) -> str:
        remedy = _REMEDIES.get(getattr(error.__cause__, "errno", 0), "check the cable and the port's name")
        return f"Cannot open {self} as a serial port ({error}): {remedy}."


class SerialBus(Bus):
    def __init__(self, port: SerialPort, timeout: float) -> None:
        medium = Uart(port.baud)
        super().__init__(medium, timeout)
        timeout += _DRIVER_BYTES / medium.bytes_a_second
        try:
            self._port = Serial(port.path, port.baud, timeout=timeout, write_timeout=timeout, exclusive=True)
        except Exception as error:  # pyserial lets those of termios through
            number = getattr(error, "errno", None)
            cause = (
                "it is in use" if number == errno.EWOULDBLOCK else os.strerror(number) if number else error
            )
            raise NoAnswer(str(cause)) from error
        # An FTDI chip holds a short answer back for 16 ms. Not every driver has this setting.
        with suppress(ValueError, NotImplementedError):
            self._port.set_low_latency_mode(True)

    def close(self) -> None:
        self._port.close()

    def _fetch(self, address: int, size: int) -> bytes:
        try:
            self._port.write(_HEADER.pack(_READ, size // 4, address // 4))
            answer = self._port.read(size)
        except OSError as error:
            raise no_answer(error) from None
        if len(answer) < size:
            raise NoAnswer("a read got a part of its answer" if answer else "a read got no answer")
        return swapped(answer)

    def _store(self, address: int, data: bytes) -> None:
        try:
            self._port.write(_HEADER.pack(_WRITE, len(data) // 4, address // 4) + swapped(data))
        except OSError as error:
            raise no_answer(error) from None
