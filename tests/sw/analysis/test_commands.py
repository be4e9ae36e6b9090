"""`litenpu profile`, `estimate` and `bench`."""

import dataclasses
import json
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from litenpu.analysis.estimate import estimate
from litenpu.analysis.page import page
from litenpu.analysis.resources import fits
from litenpu.compiler import compile_graph
from litenpu.formats.boards import BOARDS
from tests.kit.graphs import GraphBuilder
from tests.kit.writer import write_tflite

MARKUP = '<script>"&x'


def small_graph():
    g = GraphBuilder()
    maps = g.depthwise(g.conv(g.input(1, 12, 12, 16), 32, kernel=3, padding="SAME"), kernel=3, padding="SAME")
    return g.graph(g.softmax(g.dense(g.reshape(g.max_pool(maps, 4), 1, 288), 4)))


@pytest.fixture
def model(tmp_path):
    path = tmp_path / f"{MARKUP}.tflite"
    path.write_bytes(write_tflite(small_graph()))
    return path


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.words = [], set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.words.append(data)


def test_profile_counts_each_layer_and_estimate_agrees(cli, model, sim_target, tmp_path):
    measured = cli("profile", model, "--target", sim_target, "--json", "--html", tmp_path / "page.html").json
    first, second, *rest = measured["layers"]
    kinds = [layer["kind"] for layer in (first, second, *rest)]
    assert kinds == ["convolution", "depthwise + pool", "dense", "softmax"]
    assert first["steps"] == 12 * 12 * 9 * 2
    assert first["read_bytes"] >= 12 * 12 * 16
    assert [layer["write_bytes"] for layer in measured["layers"]] == [0, 0, 0, 4]
    assert first["load_wait"] > 0 and second["output_wait"] > 0

    estimated = cli("estimate", model, "--json").json
    assert [layer["steps"] for layer in estimated["layers"]] == [
        layer["steps"] for layer in measured["layers"]
    ]
    assert estimated["dram_bytes"] == pytest.approx(measured["dram_bytes"], rel=0.02)
    assert estimated["cycles"] == pytest.approx(measured["cycles"], rel=0.1)

    parsed = Page((tmp_path / "page.html").read_text())
    assert parsed.tags.count("svg") == 4
    assert model.name in parsed.words
    assert "script" not in parsed.tags and not parsed.attributes & {"src", "href"}


def test_a_layers_name_stays_text_in_the_page():
    image = compile_graph(small_graph(), BOARDS["ulx3s"])
    image = dataclasses.replace(
        image,
        layers=tuple(dataclasses.replace(layer, name=MARKUP) for layer in image.layers),
        allocations=tuple(dataclasses.replace(held, name=MARKUP) for held in image.allocations),
    )
    parsed = Page(page(estimate(image, BOARDS["ulx3s"]), "title"))
    assert MARKUP in parsed.words and "script" not in parsed.tags


@pytest.mark.parametrize("command", ["profile", "bench"])
def test_the_emulator_cannot_measure(cli, model, command):
    path = model if command == "profile" else model.parent
    assert "counts no cycles" in cli(command, path, "--target", "emulator").refusal()


def test_bench_measures_what_runs_and_names_what_does_not(cli, model, sim_target, tmp_path):
    (tmp_path / "broken.tflite").write_bytes(b"no model")
    outcome = cli("bench", tmp_path, "--target", sim_target, "--chart", tmp_path / "chart.svg")
    assert MARKUP in outcome.out and "broken.tflite" in outcome.err
    texts = [element.text for element in ElementTree.parse(tmp_path / "chart.svg").iter()]
    (cycles,) = (text.split()[0] for text in texts if text and text.endswith(" ms"))
    assert MARKUP in texts and cycles in outcome.out


def test_bench_takes_velas_estimate_from_its_summary(cli, model, sim_target, tmp_path, monkeypatch):
    vela = tmp_path / "vela"
    vela.write_text(
        '#!/bin/sh\ncase "$*" in *u85-256*U85*) n=77;; *u55-256*U55*) n=1234.6;; esac\n'
        'printf "network,cycles_total\\nmodel,$n\\n" > model_summary_x.csv\n'
    )
    vela.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    report = cli("bench", tmp_path, "--target", sim_target, "--json").json
    (result,) = report["results"]
    assert (result["vela_cycles"], result["vela_u85_cycles"]) == (1235, 77)
    assert result["ms"] == pytest.approx(result["cycles"] / BOARDS["ulx3s"].array_mhz / 1000)
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert f"{result['cycles']:,}" in cli("bench", "--saved", tmp_path / "report.json").out


def saved_report(path, board, cycles, **changes):
    results = [
        dict(model=model, macs=9, cold_cycles=count, cycles=count, ms=count / 1e5, mac_use=0.5)
        | dict(estimated_cycles=count, vela_cycles=2 * count, vela_u85_cycles=None, **changes)
        for model, count in cycles.items()
    ]
    path.write_text(
        json.dumps(dict(target="sim", board=board, array="16x16", clock_mhz=100, results=results))
    )
    return path


def test_saved_reports_share_a_chart_in_which_each_model_has_its_own_scale(cli, tmp_path):
    slow = saved_report(tmp_path / "slow.json", "ulx3s", {"large": 16_000_000, "tiny": 100})
    fast = saved_report(tmp_path / "fast.json", "ecpix5", {"large": 4_000_000})
    outcome = cli("bench", "--saved", slow, "--saved", fast, "--chart", tmp_path / "chart.svg")
    assert "160.000" in outcome.out and "40.000" in outcome.out
    bars = [each for each in ElementTree.parse(tmp_path / "chart.svg").iter() if each.get("height") == "14"]
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / max(widths) for width in widths] == pytest.approx([1 / 2, 1, 1 / 2, 1 / 8, 1], abs=1e-3)


@pytest.mark.parametrize("text", ["", "[]", '{"results": [{}]}', None])
def test_a_saved_file_that_is_no_report_is_refused(cli, tmp_path, text):
    path = saved_report(tmp_path / "report.json", "ulx3s", {"model": 5}, ms="fast")
    if text is not None:
        path.write_text(text)
    assert "not a report" in cli("bench", "--saved", path).refusal()


def test_bench_refuses_a_folder_without_models(cli, tmp_path):
    assert "no models" in cli("bench", tmp_path).refusal()
    assert "nothing to measure" in cli("bench").refusal()


def test_a_larger_array_takes_fewer_cycles_and_more_of_the_chip(cli, model):
    results = [cli("estimate", model, "--array", size, "--json").json for size in ("2x2", "8x8", "16x16")]
    assert results[0]["cycles"] > results[1]["cycles"] > results[2]["cycles"]
    assert [result["resources"]["dsps"] for result in results] == [8, 56, 156]


def test_estimate_names_the_best_array_that_fits(cli):
    outcome = cli("estimate", "--board", "ulx3s-25f", "--array", "16x16")
    assert "The 16x16 array does not fit. The best that fits ulx3s-25f is 8x4." in outcome.out


def test_an_array_that_fits_no_board_is_named_so_and_not_built(cli, tmp_path):
    verdict = "The 32x32 array fits none of the boards. The best that fits ulx3s is 16x16."
    assert verdict in cli("estimate", "--array", "32x32").out
    assert verdict in cli("build", "--array", "32x32", "-o", tmp_path / "build").refusal()
    assert not (tmp_path / "build").exists()


@pytest.mark.parametrize("name", BOARDS)
def test_each_boards_own_core_fits(name):
    assert fits(BOARDS[name])
