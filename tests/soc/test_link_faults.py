"""A link that fails, and a device that is shared: the answer is right, or there is an error that says why."""

import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from litenpu.errors import DeviceError
from litenpu.formats import protocol
from litenpu.link import RemoteDevice, mailbox
from litenpu.link.mailbox import Mailbox
from litenpu.link.series import Series
from litenpu.soc.sim import simulator
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import (
    LOOPBACK,
    Clock,
    Proxy,
    after_calling,
    classifier,
    delay,
    drop,
    flip,
    open_bus,
    write_register,
)

HURRY_SECONDS = 0.5


def set_timeout(device, seconds):
    device._connection.timeout = seconds
    if device._connection._mailbox:
        device._connection._mailbox.bus.timeout = seconds


def hurried_client(soc, port, *proxies):
    """After `set_timeout`, it soon gives up on a server that may hang, but waits for the new one.

    So a timeout that a slow machine causes costs only an attempt, and the harm that `proxies` still owe.
    """

    def restart():
        for proxy in proxies:
            proxy.pending = None
        set_timeout(device, PATIENCE_SECONDS)
        soc.restart_server()

    device = RemoteDevice(LOOPBACK, port, restart_server=restart)
    return device


@pytest.fixture
def serial(soc):
    """A proxy between litex_server and the SoC."""
    with closing(Proxy(soc.serial_port)) as proxy:
        soc.serial_port = proxy.port
        soc.restart_server()
        yield proxy


@pytest.fixture
def network(soc):
    """A proxy between the client and litex_server."""
    with closing(Proxy(soc.port)) as proxy:
        yield proxy


def seeded_fault(soc, serial, network, seed):
    """Harm one byte of a load, a run and a series. Returns whether the client got through by itself."""
    rng = random.Random(seed)
    proxy, direction = rng.choice([serial, serial, network]), rng.choice(["up", "up", "down"])
    action = rng.choice([drop, flip(rng.randrange(8)), flip(rng.randrange(8)), delay(rng.choice([0.1, 0.7]))])
    case = classifier(seed % 4)

    def work(device):
        handle = device.load(case.image.device)
        case.check(device, handle)
        case.check_many(device, handle, 1 + seed % 3)

    with hurried_client(soc, network.port, serial, network) as device:
        write_register(soc, "ctrl_reset", 1)
        before = proxy.passed[direction]
        work(device)
        length = proxy.passed[direction] - before
        write_register(soc, "ctrl_reset", 1)
        # Jobs and replies are a small part of the bytes, so half of the faults fall among the last ones.
        proxy.harm(direction, rng.randrange(rng.choice([0, max(0, length - 600)]), length), action)
        got_through = False
        with suppress(DeviceError):
            while proxy.pending or not got_through:
                set_timeout(device, HURRY_SECONDS)
                work(device)
                got_through = True
        work(device)
    return got_through


@pytest.mark.parametrize(
    "seeds",
    [range(8), *(pytest.param(range(n, n + 25), marks=pytest.mark.full) for n in range(8, 208, 25))],
    ids=lambda seeds: f"from {seeds.start}",
)
def test_a_harmed_byte_never_gives_a_wrong_output(soc, serial, network, seeds):
    got_through = [seeded_fault(soc, serial, network, seed) for seed in seeds]
    assert sum(got_through) >= 0.8 * len(seeds)


def test_a_flipped_input_is_caught_by_its_crc(soc, serial, caplog):
    case = classifier()
    with soc.connect() as device:
        handle = device.load(case.image.device)
        device._connection._mailbox.bus.read(protocol.DESCRIPTOR_ADDRESS, 4)  # all before it has passed
        serial.harm("up", 20, flip(0))  # after a read of the lock and a write's header, of 6 bytes each
        case.check(device, handle)
    assert "the input in DRAM fails its CRC" in caplog.text


def test_a_flipped_output_is_caught_by_its_crc(soc, serial, monkeypatch, caplog):
    case, collect = classifier(), Series._collect

    def harm_what_follows(series, results):
        monkeypatch.setattr(Series, "_collect", collect)
        serial.harm("down", protocol.REPLY.size + 3, flip(0))
        collect(series, results)

    with soc.connect() as device:
        handle = device.load(case.image.device)
        monkeypatch.setattr(Series, "_collect", harm_what_follows)
        case.check(device, handle)
    assert "what was read fails its CRC" in caplog.text


def test_a_lost_serial_byte_hangs_the_stock_server_and_the_client_says_so(soc, serial):
    case = classifier()
    with RemoteDevice(LOOPBACK, soc.port) as device:
        handle = device.load(case.image.device)
        serial.harm("down", 2, drop)  # of the first answer
        set_timeout(device, HURRY_SECONDS)
        with pytest.raises(DeviceError, match=r"litex_server at .* does not answer .*: restart it"):
            case.check(device, handle)
        set_timeout(device, PATIENCE_SECONDS)
        serial.pending = None
        soc.restart_server()
        case.check(device, handle)


def test_answers_that_are_out_of_step_restart_the_server(soc, serial):
    case = classifier()
    with hurried_client(soc, soc.port, serial) as device:
        handle = device.load(case.image.device)
        serial.harm("down", 0, lambda byte: bytes(500) + byte)
        set_timeout(device, HURRY_SECONDS)
        case.check(device, handle)


def test_the_simulators_client_restarts_a_hung_server(soc, serial, caplog):
    case = classifier()
    with hurried_client(soc, soc.port, serial) as device:
        handle = device.load(case.image.device)
        serial.harm("down", 2, drop)
        set_timeout(device, HURRY_SECONDS)
        case.check(device, handle)
    assert "no answer" in caplog.text


@pytest.mark.parametrize("during", ["load", "run"])
def test_a_killed_server_is_an_error_and_a_new_one_serves(soc, serial, during):
    case = classifier()
    with RemoteDevice(LOOPBACK, soc.port) as device:
        calls = {"load": lambda: device.load(case.image.device), "run": lambda: case.check(device, handle)}
        if during == "run":
            handle = calls["load"]()
        serial.harm("up", 150, after_calling(lambda: (soc._server.kill(), soc._server.wait())))
        with pytest.raises(DeviceError, match="restart it"):
            calls[during]()
        soc.restart_server()
        case.check(device, calls["load"]())


def test_a_reset_between_two_runs_costs_only_a_load(soc, device, caplog):
    case = classifier()
    handle = device.load(case.image.device)
    case.check(device, handle)
    write_register(soc, "ctrl_reset", 1)
    with pytest.raises(DeviceError, match="no longer holds this client's last run"):
        device.read_map(0, 4)
    assert not case.check(device, handle, 1).warm
    assert "failed" not in caplog.text


def test_a_cpu_that_stands_still_is_reset(soc, device, monkeypatch, caplog):
    case, reset, clock = classifier(), Mailbox.reset_soc, Clock()
    clock.sleep = lambda seconds: Clock.sleep(clock, 1000 * seconds)

    def reset_in_real_time(box):
        monkeypatch.setattr(mailbox, "time", time)
        reset(box)

    write_register(soc, "ctrl_reset", 0b10)
    monkeypatch.setattr(mailbox, "time", clock)
    monkeypatch.setattr(Mailbox, "reset_soc", reset_in_real_time)
    case.check(device, device.load(case.image.device))
    assert "the firmware does not answer" in caplog.text


def test_ctrl_c_in_a_run_frees_the_lock_and_leaves_no_stale_answer(soc, device, traffic, monkeypatch):
    case = classifier()
    handle = device.load(case.image.device)

    def interrupt(*arguments):
        monkeypatch.setattr(Mailbox, "wait", wait)
        raise KeyboardInterrupt

    wait = Mailbox.wait
    monkeypatch.setattr(Mailbox, "wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        device.run(handle, case.inputs(1))
    assert traffic[-1] == ("write", device._connection.descriptor.unlock, 1)
    with soc.connect() as other:
        case.check(other, other.load(case.image.device))
    case.check(device, handle)


@pytest.fixture
def long_lease(monkeypatch):
    """The harness counts the lease in ticks of the host's time. This one outlasts a thread's delays."""
    monkeypatch.setattr(simulator, "TICK_HZ", 1)


def test_two_clients_each_get_their_own_answers(long_lease, soc, caplog):
    together = threading.Barrier(2, timeout=PATIENCE_SECONDS)

    def client(case):
        def run(index):
            together.wait()
            return case.check(device, handle, index).warm

        with soc.connect() as device:
            handle = device.load(case.image.device)
            return [run(index) for index in range(10)]

    with ThreadPoolExecutor() as pool:
        warm = [*pool.map(client, [classifier(0), classifier(1)])]
    assert not all(warm[0][1:] + warm[1][1:]), "they took turns"
    assert "failed" not in caplog.text


def test_a_client_is_told_that_the_device_is_busy(long_lease, soc, device, monkeypatch):
    case = classifier()
    monkeypatch.setattr(mailbox, "BUSY_SECONDS", 0)
    with open_bus(soc) as bus:
        Mailbox(bus, "").lock()
        with pytest.raises(DeviceError, match="busy with another client"):
            device.load(case.image.device)


def test_a_dead_holders_lease_ends(soc, device):
    case = classifier()
    with open_bus(soc) as bus:
        Mailbox(bus, "").lock()
    case.check(device, device.load(case.image.device))


def test_a_soc_without_a_litenpu_is_named(soc, monkeypatch):
    monkeypatch.setattr(mailbox, "DESCRIPTOR_ADDRESS", protocol.DESCRIPTOR_ADDRESS + 0x1000)
    with pytest.raises(DeviceError, match="has no LiteNPU"):
        soc.connect()


def test_another_protocol_version_is_named(soc, monkeypatch):
    version = protocol.VERSION
    monkeypatch.setattr(protocol, "VERSION", 99)
    with pytest.raises(DeviceError, match=f"speaks protocol version {version}, and this client 99"):
        soc.connect()


def test_a_port_where_nothing_listens_is_named():
    with socket.socket() as unused:
        unused.bind((LOOPBACK, 0))
        with pytest.raises(DeviceError, match=r"No litex_server answers at .*refused"):
            RemoteDevice(*unused.getsockname())


@pytest.mark.parametrize("greeting", [b"", b"SSH-2.0"], ids=["silent", "another service"])
def test_a_server_that_is_no_litex_server_is_named(greeting):
    timeout = PATIENCE_SECONDS if greeting else HURRY_SECONDS
    with socket.create_server((LOOPBACK, 0)) as listener:

        def greet():
            with listener.accept()[0] as connection:
                connection.sendall(greeting)
                connection.recv(1)

        threading.Thread(target=greet, daemon=True).start()
        with pytest.raises(DeviceError, match=r"No litex_server answers" if greeting else "does not greet"):
            RemoteDevice(*listener.getsockname(), timeout=timeout)


def test_a_csr_csv_in_the_current_folder_is_ignored(soc, tmp_path, monkeypatch):
    (tmp_path / "csr.csv").write_text("of another SoC")
    monkeypatch.chdir(tmp_path)
    with soc.connect() as device:
        assert device.board == soc.board
