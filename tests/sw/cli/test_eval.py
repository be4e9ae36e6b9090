"""`eval` on data sets as people lay them out. The model is always right, so its accuracy must be 1."""

import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.kit.graphs import GraphBuilder
from tests.sw.cli.kit import FLOAT_LENET, digits, save, save_model

EMULATOR = ("--target", "emulator")
COLOURS = ["blue", "green", "écru"]


def brightest_channel(g):
    return g.reshape(g.input(1, 1, 1, 3, scale=1 / 255, zero_point=-128), 1, 3)


def behind_arg_max(g):
    return g.operator("ARG_MAX", (brightest_channel(g), g.indices(1)), g.tensor((1,), dtype="int32"))


def use_model(build):
    g = GraphBuilder()
    save_model(Path("model.tflite"), g.graph(build(g)))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    use_model(brightest_channel)
    Path("names.txt").write_text("\n".join(COLOURS), "utf-8")


@pytest.fixture
def evaluate(cli):
    return lambda *arguments: cli("eval", "model.tflite", *EMULATOR, "--json", "--images", "set", *arguments)


def lay_out(classes, kind="PNG"):
    """A picture of each class, at its path within the set."""
    for name, number in classes.items():
        path = Path("set", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(3, dtype=np.uint8)[None, [number]] * 255).save(path, kind)


def class_folders(parent=".", names=COLOURS):
    lay_out({f"{parent}/{name}/1.png": number for number, name in enumerate(names) if name})


def assert_all_right(outcome, count):
    assert (outcome.json["correct"], outcome.json["count"]) == (count, count)


@pytest.mark.parametrize("pattern", ["{}.png", "img_{}.png", "{:03}.png", "v2_{}.png", "{}/x.png"])
def test_numbered_files(evaluate, pattern):
    labels = np.random.default_rng(0).integers(0, 3, 23)
    lay_out({pattern.format(index): number for index, number in enumerate(labels)})
    assert_all_right(evaluate("--labels", save("set/labels.npy", labels)), 23)


def test_digits_in_codes_are_not_numbers(evaluate):
    lay_out({"10f3.png": 0, "2a7c.png": 1, "9b01.png": 2})
    assert_all_right(evaluate("--labels", save("labels.npy", [0, 1, 2])), 3)
    lay_out({"3c4.png": 0})
    assert "name each before" in evaluate("--labels", save("labels.npy", [0, 1, 0, 2])).refusal()


def test_labels_that_name_their_files(evaluate):
    lay_out({"a/1.png": 2, "b/1.png": 0, "my 10.png": 1})
    Path("labels.csv").write_text("file,label\nmy 10,green\nb\\1.png,blue\nset/a/1.png,écru\n", "utf-8")
    assert_all_right(evaluate("--labels", "labels.csv", "--names", "names.txt"), 3)


@pytest.mark.parametrize("parent", [".", "test", "2024/test"])
@pytest.mark.parametrize("names", [COLOURS, "012"])
def test_class_folders_further_down(evaluate, parent, names):
    class_folders(parent, names)
    assert_all_right(evaluate(), 3)
    assert_all_right(evaluate("--names", "names.txt"), 3)


def test_folders_within_classes(evaluate):
    lay_out({f"{name}/images/{name}{n}/1.png": c for c, name in enumerate("abc") for n in range(3)})
    assert_all_right(evaluate(), 9)


@pytest.mark.parametrize("parts", [("train", "val", "test"), ("a", "b", "c"), "012", "1"])
def test_parts_that_could_pass_for_classes(evaluate, parts):
    for part in parts:
        class_folders(part, "012")
    assert "parts of a data set" in evaluate().refusal()


@pytest.mark.parametrize("model", [brightest_channel, behind_arg_max])
def test_a_missing_class(evaluate, model):
    use_model(model)
    class_folders(names=["blue", None, "écru"])
    assert "2 class folders, but the model has 3 classes" in evaluate().refusal()
    assert_all_right(evaluate("--names", "names.txt"), 2)
    Path("set/cyan").mkdir()
    assert_all_right(outcome := evaluate(), 2)
    assert "['cyan'] count as classes" in outcome.err


def test_a_class_past_the_limit_is_still_checked(evaluate):
    class_folders(names="123")
    assert "number them from 0" in evaluate("--limit", 1).refusal()


@pytest.mark.parametrize(("folders", "lines"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_decomposed_names(evaluate, folders, lines):
    class_folders(names=[unicodedata.normalize(folders, name) for name in COLOURS])
    Path("names.txt").write_text(unicodedata.normalize(lines, "\n\n".join(COLOURS)), "utf-8")
    assert_all_right(evaluate(), 3)
    assert_all_right(evaluate("--names", "names.txt"), 3)


def test_two_classes_of_one_name(evaluate):
    class_folders(names=["crane"])
    Path("names.txt").write_text("owl\ncrane\ncrane")
    assert "2 classes are named 'crane'" in evaluate("--names", "names.txt").refusal()


def test_every_file_is_read_or_mentioned(evaluate):
    lay_out({"0/a.jfif": 0, "1/b.JPE": 1, "2/c": 2, "2/d.jpg_large": 2, "cover.jpg": 0}, "JPEG")
    for name in ("0/e.heic", "1/f.HEIC", "0/Thumbs.db", "0/.DS_Store"):
        Path("set", name).write_text("unreadable")
    assert_all_right(outcome := evaluate(), 4)
    assert "left out (2 .heic)" in outcome.err
    assert "left out (1), such as set/cover.jpg" in outcome.err
    Path("set/0/gone.png").symlink_to("nowhere")
    assert "gone.png" in evaluate().refusal()


def test_linked_folders(evaluate):
    class_folders()
    Path("set/green").rename("elsewhere")
    links = {"set/green": "elsewhere", "set/also": "set/blue", "set/blue/up": "set", "set/blue/top": "."}
    for link, target in {**links, "elsewhere/back": "set", "elsewhere/again": "elsewhere"}.items():
        Path(link).symlink_to(Path(target).absolute())
    assert_all_right(outcome := evaluate(), 3)
    assert "set/also is left out" in outcome.err


def test_calibration_follows_links(cli):
    for folder in ("real", "linked"):
        Path(folder).mkdir()
    for number, pixels in enumerate(digits()):
        Image.fromarray(pixels).save(f"real/{number}.png")
    Path("linked/digits").symlink_to("../real")
    Path("linked/loop").symlink_to(".")
    for folder in ("real", "linked"):
        assert cli("compile", FLOAT_LENET, "--calibrate", folder, "-o", f"{folder}.lnpu").status == 0
    assert Path("real.lnpu").read_bytes() == Path("linked.lnpu").read_bytes()


def test_one_sigmoid_score_is_two_classes(cli):
    use_model(lambda g: g.unary("LOGISTIC", g.input(1, 1, scale=1 / 16, zero_point=0)))
    Path("names.txt").write_text("no\nyes")
    inputs = [save(f"x{logit}.npy", [float(logit)]) for logit in (-2, 0, 2)]
    arguments = ("run", "model.tflite", *inputs, *EMULATOR, "--names", "names.txt")
    results = cli(*arguments, "--json").json["results"]
    assert [(each["class"], each["name"]) for each in results] == [(0, "no"), (0, "no"), (1, "yes")]
    assert [each["top"][0]["class"] for each in results] == [0, 0, 1]
    assert results[0]["top"][0]["score"] == pytest.approx(1 / (1 + np.exp(-2)), abs=1 / 256)
    assert "x2.npy: class 1 (yes)" in cli(*arguments).out


def test_one_score_that_is_no_probability(evaluate):
    use_model(lambda g: g.reshape(g.input(1, scale=1 / 16, zero_point=0), 1, 1))
    for name, score in (("no", -3.0), ("yes", 3.0)):
        Path("set", name).mkdir(parents=True)
        save(f"set/{name}/x.npy", [score])
    assert_all_right(outcome := evaluate(), 2)
    assert "end the model with a sigmoid" in outcome.err
