"""The simulator's processes."""

import os
import resource
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from litenpu.errors import DeviceError, InputError
from litenpu.formats.protocol import DESCRIPTOR_ADDRESS, MAGIC
from litenpu.soc import tools
from litenpu.soc.sim import Options, Simulator, simulator
from tests.kit import ROOT
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import LOOPBACK, classifier, small_board

OWNER = """
import time
from litenpu.soc.sim import Options, Simulator
from tests.soc.kit import small_board
with Simulator(small_board(), options=Options(faults=True)) as soc:
    print(soc._harness.pid, soc._server.pid, flush=True)
    time.sleep(600)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def all_end(pids):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(is_running, pids))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_process_that_started_it(ending):
    prologue = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", prologue + OWNER], cwd=ROOT, stdout=subprocess.PIPE
    ) as owner:
        pids = [int(pid) for pid in owner.stdout.readline().split()]
        running = [is_running(pid) for pid in pids]
        owner.send_signal(ending)
    assert running == [True, True]
    assert all_end(pids)


def test_a_port_in_use_is_refused(soc):
    with pytest.raises(DeviceError, match=f"Port {soc.port} is in use"), Simulator(soc.board, soc.port):
        pass


def test_the_server_listens_on_the_port_asked_for():
    with (
        simulator._reserved(0) as port,
        Simulator(small_board(), port, options=Options(faults=True)) as soc,
        soc.connect(selftest=False) as device,
    ):
        assert (soc.port, device.board) == (port, soc.board)


def test_the_port_is_kept_while_the_server_is_down_and_never_shared(soc):
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)  # as a litex_server does
        other.bind((LOOPBACK, soc.port))
    soc.stop_server()
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind((LOOPBACK, soc.port))


def test_the_console_is_read_whole_while_the_harness_writes(soc):
    class Crowded:
        """The console's file, to which the harness appends just after anyone has moved its position."""

        def __getattr__(self, name):
            return getattr(file, name)

        def seek(self, position):
            file.seek(position)
            os.write(file.fileno(), b"later\r\n")

    file, soc._console = soc._console, Crowded()
    os.write(file.fileno(), b"first\r\n")
    assert soc.console().startswith("first\n")


def test_a_simulator_that_died_is_named(soc, device):
    soc._harness.kill()
    soc._harness.wait()
    device._connection.timeout = device._connection._mailbox.bus.timeout = 0.3
    with pytest.raises(DeviceError, match="The simulator ended with status -9"):
        device.load(classifier().image.device)


def test_litex_cli_reads_the_soc(soc):
    command = [sys.executable, "-m", "litex.tools.litex_client", "--host", LOOPBACK, "--port", str(soc.port)]
    options = [
        "--csr-csv",
        soc.csr_csv,
        "--ident",
        "--regs",
        "--filter",
        "scratch",
        "--read",
        hex(DESCRIPTOR_ADDRESS),
    ]
    printed = subprocess.run(
        command + options, capture_output=True, text=True, timeout=PATIENCE_SECONDS, check=True
    ).stdout
    assert "Simulated LiteNPU ulx3s" in printed
    assert "0x12345678 ctrl_scratch" in printed
    assert f"{DESCRIPTOR_ADDRESS:#x} : {MAGIC:#x}" in printed


@pytest.mark.full
def test_a_waveform_shows_the_core_at_work(tmp_path):
    case, path = classifier(), tmp_path / "run.vcd"
    with Simulator(small_board(), trace=path) as soc, soc.connect(selftest=False) as device:
        assert device._connection.status().tested, "so that no client's self-test fills the waveform"
        reply = case.check(device, device.load(case.image.device))
    declarations, _, changes = path.read_text().partition("$enddefinitions")
    assert " clocks_array " in declarations
    times = [int(line[1:]) for line in changes.splitlines() if line.startswith("#")]
    assert len(times) > reply.cycles
    assert times == sorted(set(times))


def fail_after_a_run(path, failure):
    case = classifier()
    with Simulator(small_board(), trace=path) as soc, soc.connect() as device:
        case.check(device, device.load(case.image.device))
        raise failure


@pytest.mark.full
@pytest.mark.parametrize(("failure", "kept"), [(KeyboardInterrupt, False), (DeviceError, True)])
def test_a_waveform_is_kept_after_an_error_but_not_after_ctrl_c(tmp_path, failure, kept):
    path = tmp_path / "run.vcd"
    path.write_text("earlier")
    with pytest.raises(failure):
        fail_after_a_run(path, failure)
    assert list(tmp_path.iterdir()) == [path]
    assert "$enddefinitions" in path.read_text() if kept else path.read_text() == "earlier"


@pytest.mark.full
def test_a_waveform_that_outgrows_its_disk_leaves_no_file(tmp_path):
    with (
        pytest.raises(DeviceError, match="disk is full"),
        Simulator(small_board(), trace=tmp_path / "a") as soc,
    ):
        resource.prlimit(soc._harness.pid, resource.RLIMIT_FSIZE, (1 << 18, 1 << 18))
        with soc.connect() as device:
            case = classifier()
            case.check(device, device.load(case.image.device))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "cause"), [("missing/run.vcd", "Cannot write"), (".", "is a folder")])
def test_a_waveform_with_nowhere_to_go_is_refused_before_the_build(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause), Simulator(small_board(), trace=tmp_path / name):
        pass


def test_a_missing_tool_is_named_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(DeviceError, match="verilator is not installed: run `sudo apt-get install verilator`"):
        tools.require("verilator")


def test_a_failed_tool_gives_its_first_error_and_leaves_no_child(tmp_path):
    script = "sleep 600 & echo $! > child; echo 'x.c: error: first'; echo 'error: second'; exit 3"
    with pytest.raises(DeviceError, match=r"Trying failed \(x\.c: error: first\): see .*try\.log"):
        tools.run("Trying", ["sh", "-c", script], tmp_path / "try.log")
    assert all_end([int((tmp_path / "child").read_text())])
