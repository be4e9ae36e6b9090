"""LiteX's own server on loopback, as a child that reports its port and ends when its standard input closes.

python server.py SERIAL_URL PORT
"""

import os
import socket
import sys
from contextlib import redirect_stdout

from litex.tools.litex_server import RemoteServer
from litex.tools.remote.comm_uart import CommUART

CLIENTS = 4


def _serve(url: str, port: int) -> None:
    report = sys.stdout
    with redirect_stdout(sys.stderr):
        server = RemoteServer(CommUART(url), "127.0.0.1", port)
        # LiteX's own socket would share its port with another server, unnoticed.
        server.socket = socket.create_server(("127.0.0.1", port))
        server.start(CLIENTS)
        print(server.socket.getsockname()[1], file=report, flush=True)
        sys.stdin.read()
        os._exit(0)  # the server's threads never end


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
