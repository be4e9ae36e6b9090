"""The modelled time from end to end. tests/soc compares its counts with the real traffic."""

import pytest

from litenpu.analysis.links import LINKS, end_to_end
from litenpu.cli.demo import MODEL
from litenpu.link import RemoteDevice
from tests.soc.kit import LOOPBACK, classifier, small_board
from tests.soc.made_up import MadeUpDevice, with_sizes


@pytest.mark.parametrize("link", LINKS[:2], ids=lambda link: link.name)
@pytest.mark.parametrize(
    ("input_bytes", "output_bytes", "cycles", "is_link_bound"),
    [(490, 12, 24_000, True), (27_648, 2000, 75_000, True), (490, 12, 5_000_000, False)],
)
def test_the_times_are_the_clients_on_such_a_line(
    monkeypatch, link, input_bytes, output_bytes, cycles, is_link_bound
):
    made_up, inputs = MadeUpDevice(monkeypatch), bytes(input_bytes)
    made_up.medium, made_up.latency = link.medium, link.round_trip_seconds
    made_up.cycles, made_up.run_seconds = cycles, cycles / 112.5e6
    image = made_up.holding(with_sizes(classifier().image.device, input_bytes, output_bytes))
    with RemoteDevice(LOOPBACK, 0) as device:
        handle = device.load(image)
        list(device.run_many(handle, [inputs] * 3))
        start = made_up.clock.now
        device.run(handle, inputs)
        middle = made_up.clock.now
        list(device.run_many(handle, [inputs] * 64))
    [modelled] = [each for each in end_to_end(image, small_board(), cycles) if each.link == link]
    assert modelled.seconds == pytest.approx(middle - start, rel=0.03)
    assert modelled.many_seconds == pytest.approx((made_up.clock.now - middle) / 64, rel=0.05)
    assert modelled.is_link_bound == is_link_bound


def test_estimate_has_a_row_for_each_link_of_the_board(cli):
    assert [each["link"] for each in cli("estimate", MODEL, "--json").json["links"]] == [
        "UART, litex_server",
        "UART, direct",
    ]
    text = cli("estimate", MODEL, "--board", "ecpix5").out
    assert "Ethernet, direct" in text
    assert "The link is the limit on " in text
