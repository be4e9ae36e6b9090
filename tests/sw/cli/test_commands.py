"""The commands on the emulator: what they print and write, and how they refuse."""

import errno
import os
import re
import socket
from dataclasses import replace
from importlib import metadata

import numpy as np
import pytest
from PIL import Image

from litenpu.cli import COMMANDS, execute
from litenpu.cli.demo import DIGITS, MODEL
from litenpu.formats.program import read_commands, read_steps
from litenpu.image import Image as Compiled
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.sw.cli.kit import DIGIT_CLASSES, FLOAT_LENET, digits, save, save_model, save_samples

EMULATOR = ("--target", "emulator")


@pytest.fixture
def digit(tmp_path):
    return save(tmp_path / "digit.npy", digits()[0] / 255)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples(cli, command):
    outcome = cli(command, "--help")
    assert outcome.status == 0
    assert re.search(rf"Example.*\n(.*\n)*? +litenpu {command}", outcome.out)
    assert command in cli("--help").out


def test_version(cli, monkeypatch):
    monkeypatch.setattr(metadata, "version", {"litenpu": "1.2.3"}.get)
    assert cli("--version").out == "litenpu 1.2.3\n"


def test_demo(cli):
    shown = re.findall(r"class (\d)", cli("demo", *EMULATOR).out)
    assert list(map(int, shown)) == DIGIT_CLASSES


def test_run_stacks_outputs_and_reports_each_input(cli, tmp_path):
    oracle = Oracle(MODEL.read_bytes())
    samples = sample_inputs(oracle.graph)
    paths = [save(tmp_path / f"{number}.npy", sample[0]) for number, sample in enumerate(samples)]
    report = cli("run", MODEL, *paths, *EMULATOR, "--json", "--output", tmp_path / "scores").json
    expected = np.stack([oracle.run(sample)[0] for sample in samples])
    np.testing.assert_array_equal(np.load(tmp_path / "scores")["output_0"], expected, strict=True)
    assert report["target"] == "emulator"
    assert [(each["input"], each["class"], each["cycles"]) for each in report["results"]] == [
        (str(path), scores.argmax(), None) for path, scores in zip(paths, expected, strict=True)
    ]


def test_several_inputs_and_outputs(cli, tmp_path):
    g = GraphBuilder()
    left, right = g.input(1, 3, 4, 2), g.input(1, 3, 4, 2)
    graph = g.graph(g.binary("SUB", left, right), g.conv(right, 3, kernel=1))
    model, [sample] = save_model(tmp_path / "two.tflite", graph), sample_inputs(graph, count=1)
    np.savez(tmp_path / "named.npz", **{right.name: sample[1], left.name: sample[0]})
    np.savez(tmp_path / "numbered.npz", input_1=sample[1], input_0=sample[0])
    inputs = [tmp_path / "named.npz", tmp_path / "numbered.npz", *save_samples(tmp_path, [sample])]
    assert cli("run", model, *inputs, *EMULATOR, "-o", tmp_path / "out.npz").status == 0
    for number, expected in enumerate(Oracle(graph).run(sample)):
        np.testing.assert_array_equal(np.load(tmp_path / "out.npz")[f"output_{number}"], [expected] * 3)

    np.savez(tmp_path / "unknown.npz", a=sample[0], b=sample[1])
    assert "input_0, input_1" in cli("run", model, tmp_path / "unknown.npz", *EMULATOR).refusal()
    assert ".npz" in cli("run", model, save(tmp_path / "one.npy", sample[0]), *EMULATOR).refusal()


def test_names_as_editors_save_them(cli, digit, tmp_path):
    names = ["zéro", "un", "[bold]deux[/] \x1b[2J", *"3456789"]
    (tmp_path / "names.txt").write_bytes(("\r\n".join(names) + "\r\n\r\n").encode("utf-8-sig"))
    arguments = ("run", MODEL, digit, *EMULATOR, "--names", tmp_path / "names.txt")
    [result] = cli(*arguments, "--json").json["results"]
    assert result["name"] == names[2]
    assert [each["name"] for each in result["top"][:2]] == [names[2], "zéro"]
    assert "0.9961  [bold]deux[/] \\x1b[2J\n" in cli(*arguments).out

    (tmp_path / "names.txt").write_text("\n".join(["background", *names]))
    assert "11 names for 10 classes" in cli(*arguments).refusal()
    (tmp_path / "names.txt").write_bytes("\n".join(names).encode("latin-1"))
    assert "save it as UTF-8" in cli(*arguments).refusal()


def test_dump_holds_every_layer(cli, tmp_path):
    oracle = Oracle(MODEL.read_bytes())
    [sample] = sample_inputs(oracle.graph, count=1)
    outcome = cli("run", MODEL, *save_samples(tmp_path, [sample]), *EMULATOR, "--dump", tmp_path / "all.npz")
    assert "without fusion" in outcome.err
    oracle.run(sample)
    dump = np.load(tmp_path / "all.npz")
    for operator in oracle.graph.operators:
        np.testing.assert_array_equal(dump[operator.output.name][0], oracle.tensor(operator.output.name))


def test_compiled_image_runs_on_any_board(cli, digit, tmp_path):
    image = tmp_path / "lenet.lnpu"
    assert cli("compile", FLOAT_LENET, "--calibrate", DIGITS, "-o", image).status == 0
    for board in (("--board", "ulx3s"), ("--board", "ulx3s-25f"), ("--array", "2x2")):
        assert cli("run", image, digit, *EMULATOR, *board, "--json").json["results"][0]["class"] == 2


def test_explain_shows_each_layer_and_every_command_of_the_image(cli, tmp_path):
    g = GraphBuilder()
    source = replace(g.input(1, 60, 40, 8), name="a\x1b[2J\nLayer")
    wide = g.depthwise(g.conv(source, 48), kernel=3)
    graph = replace(g.graph(g.conv(wide, 8)), inputs=(source,))
    model, path = save_model(tmp_path / "block.tflite", graph), tmp_path / "block.lnpu"
    text = cli("compile", model, "-o", path, "--explain").out
    image = Compiled.from_bytes(path.read_bytes())
    programs = [image.device[step.offset :][: step.size] for step in read_steps(image.device)]
    commands = [
        f"{step}.{index} {command}"
        for step, program in enumerate(programs)
        for index, command in enumerate(read_commands(program, image.config))
    ]
    assert sorted(re.findall(r"^    (\d+\.\d+ .*)", text, re.MULTILINE)) == sorted(commands)
    assert text.count("\nLayer") == text.count("in a cascade") == text.count("  estimated: ") == 3
    assert "\x1b" not in text


def test_compile_to_c(cli, tmp_path):
    cli("compile", MODEL, "-o", tmp_path / "my net.lnpu")
    cli("compile", MODEL, "-o", tmp_path / "my net.h")
    array = (tmp_path / "my net.h").read_text().partition("my_net_image[] = {")[2]
    data = bytes(int(byte, 16) for byte in re.findall(r"0x\w\w", array))
    assert len(data) > 60_000
    assert (tmp_path / "my net.lnpu").read_bytes().startswith(data)


def test_check_lists_operators(cli):
    for board, place in ("ulx3s", "core"), ("ulx3s-25f", "cpu"):
        assert re.search(rf"CONV_2D +core(.|\n)*SOFTMAX +{place}", cli("check", MODEL, "--board", board).out)
    outcome = cli("check", FLOAT_LENET, "--json")
    assert outcome.json["needs_calibration"]
    assert "--calibrate" in outcome.err


def test_unsupported_operator(cli, tmp_path):
    g = GraphBuilder()
    source = g.conv(g.input(1, 4, 4, 1), 2, kernel=1)
    model = save_model(tmp_path / "imag.tflite", g.graph(g.operator("IMAG", [source], g.like(source))))
    outcome = cli("check", model)
    assert "IMAG" in outcome.refusal()
    assert re.search(r"CONV_2D +core(.|\n)*IMAG +cannot run", outcome.out)
    assert "IMAG" in cli("run", model, save(tmp_path / "x.npy", np.zeros((4, 4), np.int8))).refusal()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run missing.tflite digit.npy", "Cannot read missing.tflite"),
        ("run . digit.npy", "not a regular file"),
        ("run digit.npy digit.npy", "not a model"),
        ("run text.tflite digit.npy", "text.tflite"),
        ("run text.onnx digit.npy", "not a whole ONNX model"),
        ("run text.lnpu digit.npy", "not a LiteNPU image"),
        ("run FLOAT digit.npy", "pass --calibrate"),
        ("run MODEL small.npy", r"shape \(28, 28\).*\(1, 32, 32, 1\)"),
        ("run MODEL batch.npy", "one sample for each inference"),
        ("run MODEL wide.npy", "is int64.*give int8"),
        ("run MODEL nan.npy", "NaN"),
        ("run MODEL text.tflite", "give a PNG, JPEG or .npy"),
        ("run MODEL", "Missing argument"),
        ("run MODEL digit.npy --target board", "not a target"),
        ("run MODEL digit.npy --target host:99999", "not a target"),
        ("run MODEL digit.npy --array 3x5", "power of two"),
        ("run MODEL digit.npy --array big", "ROWSxCOLS"),
        ("run MODEL digit.npy --board arty", "ulx3s"),
        ("run MODEL digit.npy --output nowhere/out.npz", "no folder nowhere"),
        ("run MODEL digit.npy --mean 127.5", "divide both by 255"),
        ("run MODEL digit.npy --std 1/0", "write numbers"),
        ("run MODEL digit.npy --target emulator --trace out.vcd", "Only the simulator"),
        ("compile MODEL -o text.tflite", "named like a model"),
        ("eval MODEL --images batch.npy", "pass --labels"),
        ("eval MODEL --images batch.npy --labels three.npy", "2 samples but three.npy 3 labels"),
        ("eval MODEL --images batch.npy --labels high.npy", "up to 10, but the model has 10 classes"),
        ("eval MODEL --images batch.npy --labels batch.npy", "not labels"),
        ("fly", "No such command"),
    ],
)
def test_a_wrong_call_is_refused_before_any_simulator_starts(cli, digit, monkeypatch, arguments, words):
    monkeypatch.chdir(digit.parent)
    monkeypatch.setattr("litenpu.soc.sim.Simulator", None)
    for suffix in ("tflite", "onnx", "lnpu"):
        digit.with_name(f"text.{suffix}").write_text("This is no model.\n")
    np.save("small", np.zeros((28, 28), np.int8))
    np.save("batch", np.zeros((2, 32, 32, 1), np.int8))
    np.save("wide", np.zeros((32, 32), np.int64))
    np.save("nan", np.full((32, 32), np.nan))
    np.save("three", [1, 2, 3])
    np.save("high", [1, 10])
    outcome = cli(*({"MODEL": MODEL, "FLOAT": FLOAT_LENET}.get(word, word) for word in arguments.split()))
    assert re.search(words, outcome.refusal())
    assert outcome.out == ""


def test_a_server_that_is_not_there(cli, digit):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        assert address in cli("run", MODEL, digit, "--target", address).refusal(1)


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space"), 1), (KeyboardInterrupt, 130)]
)
def test_a_failed_write_leaves_the_old_file(cli, tmp_path, monkeypatch, failure, status):
    def fail(_):
        raise failure

    image = tmp_path / "old.lnpu"
    image.write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    cli("compile", MODEL, "-o", image).refusal(status)
    assert list(tmp_path.iterdir()) == [image]
    assert image.read_text() == "old"


def test_our_own_failure_is_no_traceback(monkeypatch, capsys):
    monkeypatch.setattr("litenpu.cli.check.check", lambda graph: 1 / 0)
    assert execute(["check", str(MODEL)]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_eval_reads_a_folder_for_each_class(cli, tmp_path):
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    (tmp_path / "names.txt").write_text("\n".join(words))
    for pixels, number in zip(digits(), [2, 0, 7, 4, 8], strict=True):
        for folder in (tmp_path / "numbers" / str(number), tmp_path / "words" / words[number]):
            folder.mkdir(parents=True)
            Image.fromarray(pixels[2:-2, 2:-2]).save(folder / "digit.PNG")
            (folder / "Thumbs.db").write_text("")
            (folder / "._digit.png").write_text("")
    for images in (["numbers"], ["words", "--names", tmp_path / "names.txt"]):
        report = cli("eval", MODEL, *EMULATOR, "--json", "--images", tmp_path / images[0], *images[1:]).json
        assert (report["count"], report["accuracy"]) == (5, 0.8)


@pytest.mark.parametrize(
    "images",
    [
        digits()[:, 2:-2, 2:-2],
        digits()[:, None, 2:-2, 2:-2] / 255,
        (digits()[:, 2:-2, 2:-2, None] - 128.0).astype(np.int8),
    ],
    ids=["pixels", "real", "own type"],
)
def test_eval_pads_digits(cli, tmp_path, images):
    labels = save(tmp_path / "labels.npy", np.eye(10)[DIGIT_CLASSES])
    arguments = ("--images", save(tmp_path / "images.npy", images), "--labels", labels, "--limit", 4)
    assert "Accuracy 100.00%: 4 of 4" in cli("eval", MODEL, *EMULATOR, *arguments).out


def test_says_what_became_of_a_picture_and_warns_of_its_range(cli, tmp_path):
    Image.fromarray(digits()[0]).resize((90, 70)).save(tmp_path / "digit.jpg")
    arguments = ("run", MODEL, tmp_path / "digit.jpg", *EMULATOR)
    assert cli(*arguments).err == "Pictures are stretched to 32x32 grey, with values 0..1.\n"
    assert "saturate" in cli(*arguments, "--std", "1/255").err
    assert "saturate" in cli(*arguments, "--mean", "0.5", "--std", "0.5").err
    assert "hardly used" in cli(*arguments, "--std", "50").err
    assert "one a channel" in cli(*arguments, "--mean", "0,0,0").refusal()
