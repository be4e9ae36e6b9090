"""A model's state on the SoC: each step is taken once, whatever else happens to the device or the link."""

import random
from contextlib import closing, suppress
from functools import cache
from itertools import islice

import numpy as np
import pytest

from litenpu.compiler import compile_graph
from litenpu.errors import DeviceError
from litenpu.formats.commands import Region
from litenpu.formats.image import HEADER
from litenpu.link.bus import LinkError
from litenpu.link.journal import LONGEST_REPLAY
from litenpu.link.mailbox import Mailbox
from litenpu.link.series import Series
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.streams import streamer
from tests.soc.kit import Proxy, classifier, drop, flip, open_bus, small_board, write_register
from tests.soc.test_jobs import with_scratch, words_written
from tests.soc.test_link_faults import HURRY_SECONDS, hurried_client, set_timeout


@cache
def compiled():
    return compile_graph(Oracle(streamer()).graph, small_board())


class Stream:
    """A loaded model, with TFLite Micro in step beside it."""

    def __init__(self, device, seed=0):
        self.device, self.image, self.oracle = device, compiled(), Oracle(streamer())
        self.handle = device.load(self.image.device)
        self.samples = iter(sample_inputs(self.oracle.graph, seed, count=200)[4:])

    def step(self, count=1, **options):
        for _, arrays in zip(range(count), self.samples, strict=False):
            reply = self._check(
                self.device.run(self.handle, self.image.pack_inputs(arrays), **options), arrays
            )
        return reply

    def steps(self, count):
        """A generator of steps that are sent together."""
        samples = list(islice(self.samples, count))
        replies = self.device.run_many(self.handle, [self.image.pack_inputs(each) for each in samples])
        return (self._check(reply, arrays) for reply, arrays in zip(replies, samples, strict=True))

    def _check(self, reply, arrays):
        for actual, wanted in zip(
            self.image.unpack_outputs(reply.output), self.oracle.run(arrays), strict=True
        ):
            np.testing.assert_array_equal(actual, wanted, strict=True)
        return reply

    def reset(self):
        self.device.reset(self.handle)
        self.oracle.reset()


def test_runs_are_steps_and_a_reset_starts_again(device):
    stream = Stream(device)
    stream.step(6)
    stream.reset()
    assert stream.step().warm
    stream.step(3, trace=True)


def test_the_state_stays_on_the_device(device, traffic):
    stream = Stream(device)
    stream.step()
    traffic.clear()
    stream.step(10)
    assert device._images[stream.handle].addresses[Region.SCRATCH] not in {
        address for _, address, _ in traffic
    }


@pytest.mark.full
def test_a_long_stream_is_read_back_now_and_then_and_never_replayed_from_its_start(device, traffic):
    stream, other = Stream(device), Stream(device, 1)
    stream.step(2 * LONGEST_REPLAY + 3)
    other.step()
    traffic.clear()
    stream.step()
    first, end = (device._images[stream.handle].addresses[each] for each in (Region.INPUT, Region.OUTPUT))
    assert sum(kind == "write" and first <= address < end for kind, address, _ in traffic) == 3 + 1


def test_each_load_of_a_file_has_its_own_state(soc, device):
    with soc.connect() as other:
        streams = [Stream(device, 0), Stream(device, 1), Stream(other, 2)]
        for turn in [0, 0, 0, 1, 2, 0, 1, 1, 2, 2, 2, 0, 1, 2]:
            streams[turn].step()
        streams[1].reset()
        Stream(other).step(2)
        for stream in streams:
            stream.step(2)


def test_the_state_outlives_other_models_and_its_own_image(soc, device, traffic):
    stream, case = Stream(device), classifier()
    stream.step(3)
    with soc.connect() as other:
        case.check(other, other.load(case.image.device))
        stream.step(2)
        for size in range(3):
            other.load(with_scratch(case.image.device, (12 << 20) + 8 * size))
    traffic.clear()
    stream.step(3)
    assert words_written(traffic) > len(stream.image.device) // 4


def test_what_ran_ahead_is_a_step_only_once_it_is_taken(device, whole_series):
    stream = Stream(device)
    assert len(list(stream.steps(4))) == 4
    abandoned = stream.steps(4)
    next(abandoned), next(abandoned)
    stream.step()

    interrupted = stream.steps(5)
    next(interrupted)
    stream.step()
    next(interrupted)
    stream.reset()
    assert len(list(interrupted)) == 3
    stream.step()


def test_a_run_that_stops_early_is_no_step(device):
    stream = Stream(device)
    stream.step(2)
    for layer in stream.image.layers[-3:]:
        device.run(
            stream.handle, bytes(HEADER.unpack(stream.image.device).input_bytes), stop=(layer.step, layer.end)
        )
    stream.step(2)


@pytest.mark.parametrize("together", [False, True], ids=["run", "run_many"])
@pytest.mark.parametrize(
    ("owner", "failing"), [(Series, "_collect"), (Mailbox, "unlock")], ids=["reply", "unlock"]
)
def test_a_call_that_is_repeated_steps_once(device, monkeypatch, caplog, owner, failing, together):
    stream, real = Stream(device), getattr(owner, failing)

    def fail_once(*arguments):
        monkeypatch.setattr(owner, failing, real)
        raise LinkError("the cable was loose")

    stream.step(3)
    monkeypatch.setattr(owner, failing, fail_once)
    list(stream.steps(3)) if together else stream.step(3)
    assert "the cable was loose" in caplog.text


def test_damage_to_the_state_is_found_and_mended(soc, device, caplog):
    stream = Stream(device)
    stream.step(2)
    with open_bus(soc) as bus:
        address = device._images[stream.handle].addresses[Region.SCRATCH]
        bus.write(address, bytes(byte ^ 1 for byte in bus.read(address, 4)))
        bus.read(address, 4)
    stream.step(2)
    assert "or the state does" in caplog.text


def test_a_fault_of_the_core_is_no_step(soc, device):
    stream = Stream(device)
    stream.step(2)
    write_register(soc, "faults_dram", 0b10)
    with pytest.raises(DeviceError, match="WATCHDOG"):
        stream.step()
    write_register(soc, "faults_dram", 0)
    stream.step(2)


def test_a_reset_of_the_soc_is_an_error_until_the_model_is_reset(soc, device):
    stream, unused = Stream(device), Stream(device)
    stream.step(2)
    write_register(soc, "ctrl_reset", 1)
    for _ in range(2):
        with pytest.raises(DeviceError, match=r"state is lost, because the device .* was reset"):
            stream.step()
    unused.step()
    stream.reset()
    stream.step(2)


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 60), marks=pytest.mark.full)], ids=len)
def test_a_harmed_byte_neither_adds_nor_drops_a_step(soc, seeds, caplog):
    with closing(Proxy(soc.port)) as proxy, hurried_client(soc, proxy.port, proxy) as device:
        stream = Stream(device)
        for seed in seeds:
            rng, direction = random.Random(seed), ("up", "down")[seed % 2]
            before = proxy.passed[direction]
            stream.step()
            proxy.harm(
                direction, rng.randrange(proxy.passed[direction] - before), rng.choice([drop, flip(seed % 8)])
            )
            while proxy.pending:
                set_timeout(device, HURRY_SECONDS)
                with suppress(DeviceError):
                    stream.step()
        stream.step(2)
    assert "trying again" in caplog.text
