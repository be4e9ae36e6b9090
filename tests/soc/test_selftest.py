"""The self-test on a simulated SoC: when it runs by itself, what it costs, and what users are told."""

import json
from contextlib import closing

import pytest

from litenpu.errors import DeviceError
from litenpu.formats.boards import BOARDS
from litenpu.formats.commands import Compute
from litenpu.formats.protocol import JobKind
from litenpu.link import RemoteDevice
from litenpu.selftest import verdict
from litenpu.selftest.script import NOTHING, noise
from tests.soc.kit import LOOPBACK, Proxy, classifier, flip, write_register


@pytest.fixture
def examined(monkeypatch):
    """The exams that clients have run."""
    exams, examine = [], RemoteDevice._examine

    def noted(device, mailbox, exam):
        exams.append(exam)
        return examine(device, mailbox, exam)

    monkeypatch.setattr(RemoteDevice, "_examine", noted)
    return exams


def test_it_runs_once_for_each_start_of_the_board(untested_soc, examined):
    soc, case = untested_soc, classifier()
    soc.connect(selftest=False).close()
    assert not examined
    with soc.connect() as device:
        assert len(examined) == 1
        handle = device.load(case.image.device)
        assert [case.check(device, handle).warm for _ in range(2)] == [False, True]
        soc.connect().close()
        assert case.check(device, handle).warm
        write_register(soc, "ctrl_reset", 1)
        case.check(device, handle)
        assert len(examined) == 1

        write_register(soc, "npu_mailbox_tested", 0)  # as configuring the FPGA does
        assert [case.check(device, handle).warm for _ in range(2)] == [False, True]
        assert len(examined) == 2


def test_the_command_passes_and_leaves_a_clients_model_loaded(soc, device, cli, traffic):
    case = classifier()
    handle = device.load(case.image.device)
    case.check(device, handle)
    report = cli("selftest", "--target", f"{LOOPBACK}:{soc.port}", "--json").json
    assert report["passed"] is True
    assert len(report["checks"]) == 10
    assert all(check == {"name": check["name"], "passed": True} for check in report["checks"])
    traffic.clear()
    assert not case.check(device, handle).warm
    assert sum(words for kind, _, words in traffic if kind == "write") < len(case.image.device) // 4


def wrong_answer(script):
    script.compute(noise(0, 1, 4, 1), script.segments(NOTHING), depthwise=1)


def bad_command(script):
    wrong_answer(script)
    script._program += bytes(Compute.SIZE)


@pytest.fixture
def failing_tables(monkeypatch):
    """Puts another trial in the place of that of the tables."""

    def put(trial):
        trials = tuple((unit, trial if unit == "tables" else own) for unit, own in verdict.TRIALS)
        monkeypatch.setattr(verdict, "TRIALS", trials)
        monkeypatch.setattr(verdict, "make_exam", verdict.make_exam.__wrapped__)

    return put


def failed_checks(cli, soc, diagnosis):
    outcome = cli("selftest", "--target", f"{LOOPBACK}:{soc.port}", "--json")
    assert diagnosis in outcome.refusal(1)
    report = json.loads(outcome.out)
    assert report["passed"] is False
    return [check["name"] for check in report["checks"] if not check["passed"]]


def test_wrong_results_keep_clients_away_but_not_the_command(untested_soc, failing_tables, cli):
    failing_tables(wrong_answer)
    with pytest.raises(DeviceError, match=r"in the tables \(wrong results\): run `litenpu selftest`"):
        untested_soc.connect()
    with untested_soc.connect(selftest=False) as device:
        assert not device._connection.status().tested
    assert failed_checks(cli, untested_soc, "the tables (wrong results)") == ["tables"]


@pytest.mark.full
def test_a_fault_of_the_core_is_laid_to_its_trial(soc, failing_tables, cli):
    failing_tables(bad_command)
    diagnosis = "the tables (the core stopped with BAD_COMMAND)"
    assert failed_checks(cli, soc, diagnosis) == ["tables", "pool", "pool memory"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(0b01, "the DRAM failed its memory test"), (0b10, "WATCHDOG")],
)
def test_a_broken_dram_is_named(untested_soc, cli, fault, cause):
    write_register(untested_soc, "faults_dram", fault)
    write_register(untested_soc, "ctrl_reset", 1)
    with pytest.raises(DeviceError, match=rf"self-test in the DRAM \(.*{cause}"):
        untested_soc.connect()
    assert "DRAM" in failed_checks(cli, untested_soc, cause)


@pytest.mark.full
def test_damage_on_the_link_is_not_laid_to_the_dram(soc, monkeypatch, caplog):
    load = RemoteDevice._load

    def harm_the_background(*arguments):
        monkeypatch.setattr(RemoteDevice, "_load", load)
        load(*arguments)
        serial.harm("up", 6, flip(0))

    with closing(Proxy(soc.serial_port)) as serial:
        soc.serial_port = serial.port
        soc.restart_server()
        monkeypatch.setattr(RemoteDevice, "_load", harm_the_background)
        with soc.connect() as device:
            assert verdict.run_selftest(device.examine, soc.board.config, full=False).passed
    assert "the input in DRAM fails its CRC" in caplog.text


UART_BYTES_A_SECOND = 300_000
UART_READ_SECONDS = 0.016
UDP_ROUND_TRIP_SECONDS = 0.001


def test_the_short_form_takes_under_a_second_on_either_link(simulator, traffic, monkeypatch):
    """By counted requests. A board is done with a job by the second poll, however long a simulator takes."""
    cycles, job = [], RemoteDevice._job

    def counted(device, mailbox, loaded, kind, *arguments, **fields):
        reply = job(device, mailbox, loaded, kind, *arguments, **fields)
        cycles.append(reply.value if kind == JobKind.RUN else 0)
        return reply

    monkeypatch.setattr(RemoteDevice, "_job", counted)
    write_register(simulator, "npu_mailbox_tested", 0)
    traffic.clear()
    with simulator.connect() as device:
        status = device._connection.descriptor.status
    reads = [words for kind, address, words in traffic if kind == "read" and address != status]
    reads += [1] * (1 + 2 * len(cycles))
    writes = [words for kind, _, words in traffic if kind == "write"]

    # litex_server sends a header of 6 bytes with every read, and with every 8 words that it writes.
    uart_bytes = sum(4 * words + 6 for words in reads) + sum(
        4 * words + 6 * -(-words // 8) for words in writes
    )
    round_trips = sum(reads) + len(writes)
    on_the_board = 3 * sum(cycles) / (1e6 * simulator.board.array_mhz) + 0.004 * 2 * len(cycles)
    over_uart = on_the_board + len(reads) * UART_READ_SECONDS + uart_bytes / UART_BYTES_A_SECOND
    over_udp = on_the_board + round_trips * UDP_ROUND_TRIP_SECONDS
    print(f"{sum(cycles)} cycles, {over_uart:.2f} s over the UART, {over_udp:.2f} s over Etherbone")
    assert 0 < sum(cycles) < 150_000
    assert over_uart < 0.7
    assert over_udp < 0.3


@pytest.mark.full
@pytest.mark.parametrize(("board", "array"), [*((name, None) for name in BOARDS), ("ulx3s", "2x2")])
def test_every_board_passes(simulators, cli, board, array):
    assert cli("selftest", "--target", f"{LOOPBACK}:{simulators(board, array).port}", "--json").json["passed"]
