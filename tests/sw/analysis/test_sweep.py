"""The plot of the sweep over array sizes."""

from xml.etree import ElementTree

import pytest

from examples.sweep import BOTTOM, LEFT, RIGHT, TOP, Point, plot


def test_a_spot_stands_at_its_size_and_at_its_cycles_over_its_clock():
    points = [
        Point("2x2", 100, {"<a>": 5_000_000}),
        Point("4x4", 50, {"<a>": 500_000}),
        Point("8x8", 80, {"<a>": 80_000}),
    ]
    picture = ElementTree.fromstring(plot(points))
    spots = [(float(spot.get("cx")), float(spot.get("cy"))) for spot in picture.findall("{*}circle")]
    assert [x for x, _ in spots] == [LEFT, (LEFT + RIGHT) / 2, RIGHT]
    decades = [2 * (BOTTOM - y) / (BOTTOM - TOP) for _, y in spots]
    assert [10**decade for decade in decades] == pytest.approx([50, 10, 1], rel=0.01)
    assert {"<a>", "50.0 MHz", "64 MACs"} <= {text.text for text in picture.findall("{*}text")}
