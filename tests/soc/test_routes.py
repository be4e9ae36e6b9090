"""Targets by name, and the serial port and UDP without a server, when things go wrong."""

import os
import socket
from contextlib import ExitStack, closing

import pytest

from litenpu.analysis.links import end_to_end
from litenpu.errors import DeviceError, InputError
from litenpu.link import RemoteDevice, media, uart
from litenpu.link.bus import Bus
from litenpu.link.routes import parse_route
from litenpu.link.server import Server
from litenpu.link.uart import SerialPort
from litenpu.link.udp import UdpAddress
from litenpu.soc import ethernet, system
from tests.soc.kit import LOOPBACK, Proxy, classifier, drop, flip
from tests.soc.plugs import BOARD_ADDRESS, terminal


@pytest.mark.parametrize(
    ("target", "route"),
    [
        ("lab-pc:1234", Server("lab-pc", 1234)),
        ("/dev/ttyUSB0", SerialPort("/dev/ttyUSB0", system.BAUD)),
        ("/dev/serial/by-path/pci-0:1.0@115200", SerialPort("/dev/serial/by-path/pci-0:1.0", 115200)),
        ("udp://board", UdpAddress("board", ethernet.UDP_PORT)),
        ("udp://board:99", UdpAddress("board", 99)),
    ],
)
def test_a_target_names_its_route(target, route):
    assert parse_route(target) == route


@pytest.mark.parametrize(
    "target", ["", "lab-pc", "a:0", "udp://", "udp://a:65536", "tcp://a:1", "/a@0", "/a@b", "/\0"]
)
def test_other_names_are_refused(target):
    with pytest.raises(InputError, match=r"is not a target|cannot run at"):
        parse_route(target)


@pytest.mark.parametrize("baud", [9600, 115_200, 3_000_000])
def test_no_command_comes_near_uartbones_timeout(baud):
    line = media.Uart(baud)
    assert max(line.writing(line.write_bytes).bytes, line.reading(line.read_bytes).bytes) * 10 / baud < 0.035


@pytest.fixture
def silent_port():
    near, far = os.openpty()
    yield os.ttyname(far)
    os.close(near)
    os.close(far)


def test_a_serial_port_is_asked_for_low_latency_and_has_one_user(silent_port, monkeypatch):
    asked = []
    monkeypatch.setattr(uart.Serial, "set_low_latency_mode", lambda port, value: asked.append(value))
    with closing(parse_route(silent_port).open(1)), pytest.raises(DeviceError, match=r"in use.*litex_server"):
        RemoteDevice(silent_port)
    assert asked == [True]


def test_what_is_no_serial_port_is_named_and_left_alone(tmp_path):
    with pytest.raises(DeviceError, match=r"Cannot open .*No such file.*the port's name"):
        RemoteDevice(str(tmp_path / "file"))
    (tmp_path / "file").write_text("kept")
    with pytest.raises(DeviceError, match=r"Cannot open .* as a serial port"):
        RemoteDevice(str(tmp_path / "file"))
    assert (tmp_path / "file").read_text() == "kept"


def test_a_silent_serial_port_is_named(silent_port):
    with pytest.raises(DeviceError, match=rf"The board at {silent_port} does not answer .* 3,000,000 baud"):
        RemoteDevice(silent_port, timeout=0.05)


def test_a_silent_address_and_a_taken_udp_port_are_named():
    with socket.socket(type=socket.SOCK_DGRAM) as board, socket.socket(type=socket.SOCK_DGRAM) as other:
        board.bind((BOARD_ADDRESS, 0))
        port = board.getsockname()[1]
        with pytest.raises(DeviceError, match=r"The board at udp://.* does not answer"):
            RemoteDevice(f"udp://{BOARD_ADDRESS}:{port}", timeout=0.05)
        other.bind((LOOPBACK, port))
        with pytest.raises(DeviceError, match=f"Another program has UDP port {port}"):
            RemoteDevice(f"udp://{BOARD_ADDRESS}:{port}")


@pytest.fixture
def serial(soc):
    with closing(Proxy(soc.serial_port)) as proxy:
        yield proxy


@pytest.mark.parametrize(
    ("direction", "after", "action"), [("up", 20, flip(0)), ("down", 2, drop)], ids=["flip", "drop"]
)
def test_without_a_server_even_a_lost_answer_is_mended(soc, serial, caplog, direction, after, action):
    case = classifier()
    soc.stop_server()
    with terminal(serial.port) as path, RemoteDevice(path) as device:
        handle = device.load(case.image.device)
        device._connection.status()
        device._connection._mailbox.bus._port.timeout = 0.5
        serial.harm(direction, after, action)
        case.check(device, handle)
    assert "trying again" in caplog.text


@pytest.mark.parametrize("link", ["UART, litex_server", "UART, direct"])
def test_estimate_counts_the_traffic_on_the_uart(soc, serial, link, polls, monkeypatch):
    """Beside the polls, of 10 bytes each, which only a simulator needs."""
    case = classifier()
    with ExitStack() as stack:
        if link == "UART, direct":
            soc.stop_server()
            device = stack.enter_context(RemoteDevice(stack.enter_context(terminal(serial.port))))
        else:
            soc.serial_port = serial.port
            soc.restart_server()
            device = stack.enter_context(soc.connect())
        handle, reads, read = device.load(case.image.device), [], Bus.read
        device._connection.status()
        polls.clear()
        monkeypatch.setattr(Bus, "read", lambda *arguments: reads.append(1) or read(*arguments))
        before = sum(serial.passed.values())
        case.check(device, handle)
        device._connection.status()
        found = media.Traffic(sum(serial.passed.values()) - before - 10 * len(polls), len(reads) - len(polls))
    [counted] = [each for each in end_to_end(case.image.device, soc.board, 1000) if each.link.name == link]
    assert counted.traffic == found
