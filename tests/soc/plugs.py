"""A simulator's UART on a pseudo-terminal, and its Ethernet on a loopback UDP port, as a board would be."""

import os
import select
import socket
import threading
import tty
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

from tests.soc.kit import LOOPBACK
from tests.soc.wire import ANSWER, ARP, BOARD, PREAMBLE, QUESTION, Cable, arp_frame, station, udp_frame

BOARD_ADDRESS = "127.0.0.2"
"""Etherbone answers to its own port number, so the client needs that port on another address."""

GAP_BYTES = 12
"""The gap between two frames."""


@contextmanager
def _pumping(moves):
    """Calls `moves[file]()` in a thread whenever that file has something to read."""
    stop, stopping = socket.socketpair()

    def pump():
        while stop not in (ready := select.select([stop, *moves], [], [])[0]):
            for file in ready:
                moves[file]()

    thread = threading.Thread(target=pump, daemon=True)
    thread.start()
    with stop, stopping:
        try:
            yield
        finally:
            stopping.send(b".")
            thread.join()


@contextmanager
def terminal(port):
    """A pseudo-terminal whose far end is the serial link at a loopback port. No server may be there."""
    near, far = os.openpty()
    with ExitStack() as stack:
        stack.callback(os.close, near)
        stack.callback(os.close, far)
        tty.setraw(far)
        link = stack.enter_context(socket.create_connection((LOOPBACK, port)))
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        moves = {
            near: lambda: link.sendall(os.read(near, 4096)),
            link: lambda: os.write(near, link.recv(4096)),
        }
        stack.enter_context(_pumping(moves))
        yield os.ttyname(far)


@contextmanager
def udp_port(simulator):
    """Gives the `target`, the sizes on the wire of the frames `up` and `down`, and `lose(direction, packet)`.

    The longest writes wait for the next other frame, and all follow each other at the speed of the wire.
    """
    cable = Cable(simulator)
    plug = SimpleNamespace(up=[], down=[], lose=lambda direction, packet: False)
    with socket.socket(type=socket.SOCK_DGRAM) as board:
        board.bind((BOARD_ADDRESS, 0))
        number = board.getsockname()[1]
        plug.target = f"udp://{BOARD_ADDRESS}:{number}"

        def up():
            packet = board.recv(2048)
            if not plug.lose("up", packet):
                cable.held.append(udp_frame(packet))
                plug.up.append(len(cable.held[-1]) + GAP_BYTES)
            if packet[10] < 255:
                cable.send(*cable.held)
                cable.held.clear()

        def down():
            whole = cable.frames.recv(2048)
            body = whole[len(PREAMBLE) : -4]
            if body[12:14] == ARP and body[21] == QUESTION:
                cable.send(arp_frame(ANSWER, station(body[41] - BOARD.ip[3])))
            elif not plug.lose("down", packet := body[42 : 34 + int.from_bytes(body[38:40])]):
                plug.down.append(len(whole) + GAP_BYTES)
                with suppress(OSError):
                    board.sendto(packet, (LOOPBACK, number))

        with _pumping({board: up, cable.frames: down}):
            yield plug
