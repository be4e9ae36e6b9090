"""When the client polls and when it gives up, on a device and a clock that are both made up."""

from itertools import repeat
from types import SimpleNamespace

import pytest

from litenpu.errors import DeviceError
from litenpu.link import RemoteDevice
from litenpu.link.media import Etherbone, Uart
from litenpu.link.pace import WATCHED_EVERY
from litenpu.link.remote import SERIES_SECONDS
from tests.soc.kit import LOOPBACK, classifier
from tests.soc.made_up import MadeUpDevice, with_sizes


@pytest.fixture
def made_up(monkeypatch):
    return MadeUpDevice(monkeypatch)


def runs(made_up, durations, timeout=5, input_bytes=490):
    """What each run took the client, and how often it read."""
    results = []
    with RemoteDevice(LOOPBACK, 0, timeout=timeout) as device:
        handle = device.load(made_up.holding(with_sizes(classifier().image.device, input_bytes, 12)))
        for made_up.run_seconds in durations:
            start, made_up.reads = made_up.clock.now, 0
            device.run(handle, bytes(input_bytes))
            results.append(SimpleNamespace(seconds=made_up.clock.now - start, reads=made_up.reads))
    return results


@pytest.mark.parametrize("slow", [0, 1, 5])
def test_one_slow_run_does_not_slow_the_next(made_up, slow):
    durations = [2 if index == slow else 0.02 for index in range(10)]
    assert max(run.seconds for run in runs(made_up, durations)[slow + 1 :]) < 0.04


def test_after_a_slow_spell_few_runs_are_late(made_up):
    after = runs(made_up, [0.5] * 10 + [0.02] * 20)[10:]
    assert max(run.seconds for run in after[WATCHED_EVERY:]) < 0.04


@pytest.mark.parametrize("latency", [0.001, 0.016])
@pytest.mark.parametrize(("input_bytes", "cycles"), [(490, 24_000), (27_648, 75_000), (150_528, 5_000_000)])
def test_a_warm_run_on_a_board_costs_two_reads(made_up, latency, input_bytes, cycles):
    made_up.latency, made_up.cycles, computing = latency, cycles, cycles / 112.5e6
    on_the_line = (input_bytes + 150) * 38 / 32 / 300_000
    for run in runs(made_up, [computing] * 20, input_bytes=input_bytes)[1:]:
        assert run.reads == 2
        assert run.seconds < 1.01 * (on_the_line + computing) + 2 * latency + 0.001


def test_so_it_does_over_ethernet(made_up):
    made_up.medium, made_up.cycles = Etherbone(through_server=True), 24_000
    assert {run.reads for run in runs(made_up, [24_000 / 112.5e6] * 10)[1:]} == {2}


@pytest.mark.parametrize("slowdown", [1.3, 26], ids=["a slow server", "115,200 baud"])
def test_a_line_that_is_slower_than_it_seems_is_learnt(made_up, slowdown):
    made_up.latency, made_up.slowdown = 0.016, slowdown
    later = runs(made_up, [0.0003] * (3 + 2 * WATCHED_EVERY), input_bytes=4000)[3:]
    assert sum(run.reads > 2 for run in later) <= 2
    assert max(run.seconds for run in later) < 1.25 * slowdown * 0.0162 + 4 * 0.016


def test_a_simulator_is_polled_seldom_and_in_time(made_up):
    later = runs(made_up, [0.4] * (12 + 2 * WATCHED_EVERY))[12:]
    assert sum(run.reads > 2 for run in later) <= 2
    assert max(run.reads for run in later) <= 6
    assert max(run.seconds for run in later) < 0.49


def test_a_long_wait_keeps_the_lease(made_up):
    made_up.cycles = 10 * 112_500_000
    runs(made_up, [10] * 3)
    assert made_up.longest_silence < 1.1


@pytest.mark.parametrize(
    ("input_bytes", "seconds"), [(490, 0.0003), (27_648, 0.0007), (490, 0.1), (3000, 0.011)]
)
def test_many_runs_cost_the_slower_of_link_and_core_and_under_a_read_each(made_up, input_bytes, seconds):
    made_up.medium, made_up.latency = Uart(), 0.001
    made_up.run_seconds, made_up.cycles = seconds, round(seconds * 112.5e6)
    with RemoteDevice(LOOPBACK, 0, timeout=5) as device:
        handle = device.load(made_up.holding(with_sizes(classifier().image.device, input_bytes, 12)))
        start, made_up.reads, made_up.longest_hold = made_up.clock.now, 0, 0
        assert len(list(device.run_many(handle, list(repeat(bytes(input_bytes), 100))))) == 100
    assert made_up.reads < 50
    assert (made_up.clock.now - start) / 100 < 1.1 * max(seconds, (input_bytes + 130) / 300_000) + 0.0003
    assert made_up.longest_hold < 1.05 * SERIES_SECONDS


SLOW_TIMEOUT = 3000


@pytest.mark.parametrize(
    ("core_busy", "seconds"), [(True, 3 * 3600), (False, 3 * SLOW_TIMEOUT + 20)], ids=["core", "CPU kernel"]
)
def test_a_longer_timeout_gives_a_job_longer(made_up, core_busy, seconds):
    made_up.core_busy = core_busy
    with pytest.raises(DeviceError, match="the firmware does not answer"):
        runs(made_up, [seconds])
    made_up.restart()
    made_up.resets.clear()
    [run] = runs(made_up, [seconds], SLOW_TIMEOUT)
    assert run.seconds >= seconds
    assert not made_up.resets


def test_a_longer_timeout_waits_longer_for_the_lock(made_up):
    made_up.held_until = 60
    with pytest.raises(DeviceError, match="busy with another client"):
        runs(made_up, [0])
    assert runs(made_up, [0], SLOW_TIMEOUT)
