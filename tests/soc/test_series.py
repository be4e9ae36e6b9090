"""Inputs that are sent together: their order, their cost, and what the device does for others meanwhile."""

import pytest

from litenpu.errors import DeviceError
from litenpu.formats.commands import Region
from litenpu.formats.protocol import JobKind, Status
from litenpu.link.mailbox import Mailbox
from litenpu.link.series import Series
from tests.kit.patience import PATIENCE_SECONDS
from tests.soc.kit import classifier, open_bus, write_register

pytestmark = pytest.mark.usefixtures("whole_series")


@pytest.fixture
def warm(device):
    """The handle of the classifier, which has run."""
    handle = device.load(classifier().image.device)
    classifier().check(device, handle)
    return handle


def test_all_inputs_go_out_before_any_result_is_read(device, quick_board, warm, traffic):
    traffic.clear()
    replies = classifier().check_many(device, warm, 7)
    assert [kind for kind, *_ in traffic] == ["read", *["write"] * 14, "read", "write"]
    assert all(reply.warm and reply.seconds == replies[0].seconds > 0 for reply in replies)


def test_more_inputs_than_entries(device, monkeypatch, caplog):
    monkeypatch.setattr("litenpu.link.images.MOST_ENTRIES", 3)
    classifier().check_many(device, device.load(classifier().image.device), 7)
    assert "failed" not in caplog.text


def test_the_device_is_free_between_results(soc, device, warm):
    case, other = classifier(), classifier(1)
    replies = device.run_many(warm, [case.inputs(index) for index in range(3)])
    case.compare(next(replies), 0)
    assert not device._connection.status().held
    other.check(device, device.load(other.image.device))
    for index, reply in enumerate(replies, 1):
        case.compare(reply, index)
    assert index == 2


@pytest.mark.parametrize("entry", [0, 1, 2])
def test_damage_to_any_input_is_caught(soc, device, warm, monkeypatch, caplog, entry):
    bus, loaded = device._connection._mailbox.bus, device._images[warm]
    write, place = bus.write, loaded.addresses[Region.INPUT] + entry * loaded.input_stride
    monkeypatch.setattr(bus, "write", lambda at, data: write(at, data[::-1] if at == place else data))
    classifier().check_many(device, warm, 3)
    assert "the input in DRAM fails its CRC" in caplog.text


@pytest.mark.parametrize(("entry", "complaint"), [(0, ""), (1, ""), (2, "the job was damaged")])
def test_only_the_last_job_must_arrive_whole(device, warm, monkeypatch, caplog, entry, complaint):
    bus, jobs = device._connection._mailbox.bus, iter(range(3))
    write, job = bus.write, device._connection.descriptor.job
    monkeypatch.setattr(
        bus,
        "write",
        lambda at, data: write(at, data[:-4] + bytes(4) if at == job and next(jobs) == entry else data),
    )
    classifier().check_many(device, warm, 3)
    assert complaint in caplog.text if complaint else "failed" not in caplog.text


def test_a_fault_of_the_core_ends_a_series(soc, device, warm):
    write_register(soc, "faults_dram", 0b10)
    with pytest.raises(DeviceError, match="WATCHDOG at command 0"):
        classifier().check_many(device, warm, 3)
    write_register(soc, "faults_dram", 0)
    classifier().check_many(device, warm, 2)


def test_a_client_that_never_polls_still_learns_that_another_waits(
    soc, device, quick_board, warm, monkeypatch
):
    seen, results = [], Series.results

    def refused(mailbox):
        status = lock(mailbox)
        with open_bus(soc) as bus:
            bus.read(mailbox.descriptor.lock, 4)
        return status

    def noted(series):
        found = results(series)
        seen.append(series._mailbox.wanted)
        return found

    lock = Mailbox.lock
    monkeypatch.setattr(Series, "results", noted)
    classifier().check(device, warm)
    monkeypatch.setattr(Mailbox, "lock", refused)
    classifier().check(device, warm)
    assert seen == [False, True]


def test_the_firmware_keeps_to_the_entries_that_it_has(soc, device, warm):
    with open_bus(soc) as bus:
        mailbox, loaded = Mailbox(bus, ""), device._images[warm]
        mailbox.submit(kind=JobKind.SERIES, image=loaded.header.crc, index=loaded.entries)
        mailbox.wait(PATIENCE_SECONDS, PATIENCE_SECONDS)
        assert mailbox.reply().status == Status.OUT_OF_RANGE
