"""Models that are compiled together keep their weights on chip while they take turns."""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import litenpu
from litenpu import InputError
from litenpu.cli import execute
from litenpu.client.session import Session
from litenpu.compiler import compile_graph, compile_together
from litenpu.compiler.prediction import predict
from litenpu.emulator import Emulator
from litenpu.formats.boards import BOARDS
from tests.kit.graphs import GraphBuilder
from tests.kit.oracle import Oracle, sample_inputs
from tests.kit.streams import streamer
from tests.soc.kit import small_board
from tests.sw.cli.kit import FLOAT_LENET, save_model


def network(seed, channels=6, classes=5):
    g = GraphBuilder(seed)
    x = g.unary("TANH", g.conv(g.input(1, 5, 5, 3), channels, kernel=3))
    return g.graph(g.dense(g.depthwise(x, kernel=3), classes))


def together(graphs, board):
    return [each.image for each in compile_together([(Path("net"), graph) for graph in graphs], board)]


def take_turns(sessions, oracles, order):
    """Whether each run was warm. Every result is TFLite Micro's."""
    warm = []
    for turn, which in enumerate(order):
        inputs = sample_inputs(oracles[which].graph, turn)[-1]
        result = sessions[which].run(inputs)
        for actual, expected in zip(result.outputs, oracles[which].run(inputs), strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
        warm.append(result.warm)
    return warm


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.full) for n in range(4, 100))]
)
def test_whether_they_fit_or_not_none_disturbs_another(seed):
    rng = random.Random(seed)
    sizes = {"weight_bytes": rng.choice([1024, 4096, 16384]), "constant_entries": rng.choice([16, 64])}
    board = replace(small_board(), config=replace(small_board().config, tables=2, **sizes))
    graphs = [network(seed + n, rng.randint(2, 16), rng.randint(2, 12)) for n in range(rng.randint(2, 3))]
    oracles = [Oracle(graph) for graph in (*graphs, rng.choice([streamer(seed), graphs[0]]))]
    device = Emulator(board)
    sessions = [Session.load(device, image) for image in together([o.graph for o in oracles], board)]
    order = rng.choices(range(len(oracles)), k=12)
    assert take_turns(sessions, oracles, order) == [which in order[:turn] for turn, which in enumerate(order)]


def test_another_compilation_of_the_same_models_is_another_group():
    oracles, device = [Oracle(network(seed)) for seed in range(2)], Emulator(small_board())
    graphs = [oracle.graph for oracle in oracles]
    images = [*together(graphs, small_board()), *together(graphs[::-1], small_board())[::-1]]
    sessions = [Session.load(device, image) for image in images]
    warm = take_turns(sessions, oracles * 2, [0, 1, 0, 3, 0, 1, 0])
    assert warm == [False, False, True, False, False, False, True]


@pytest.mark.parametrize("classes", [100, 900])
def test_a_small_model_is_as_fast_as_alone_even_beside_one_that_does_not_fit(classes):
    board, graphs = BOARDS["ulx3s"], [network(0, 32, 10), network(1, 16, classes)]
    alone = [predict(compile_graph(graph, board), board) for graph in graphs]
    small, large = (predict(image, board) for image in together(graphs, board))
    assert small.warm < alone[0].warm + 200
    assert large.warm < alone[1].warm + (alone[0].cold - alone[0].warm)


def test_the_api_shares_loaded_models(tmp_path):
    oracles = [Oracle(network(0)), Oracle(streamer())]
    paths = [save_model(tmp_path / f"{n}.tflite", oracle.graph) for n, oracle in enumerate(oracles)]
    with litenpu.connect("emulator") as npu, litenpu.connect("emulator") as other:
        models = [npu.load(path) for path in paths]

        def turns():
            return take_turns([model._session for model in models], oracles, [0, 1, 0, 1])

        assert turns() == [False] * 4
        npu.share(*models)
        oracles[1].reset()
        assert turns() == [False, False, True, True]
        with pytest.raises(InputError, match="Only models that this connection has loaded"):
            other.share(*models)


def test_compile_writes_an_image_for_each(tmp_path, caplog):
    oracles = [Oracle(network(seed)) for seed in range(3)]
    a, b, c = (str(save_model(tmp_path / f"{n}.tflite", oracle.graph)) for n, oracle in enumerate(oracles))
    images = [str(tmp_path / f"{n}.lnpu") for n in range(3)]
    assert execute(["compile", a, "-o", images[0], "--with", b, images[1], "--with", c, images[2]]) == 0
    for board, shared in ("ulx3s", True), ("ulx3s-25f", False):
        with litenpu.connect("emulator", board=board) as npu:
            sessions = [npu.load(image)._session for image in images]
            assert take_turns(sessions, oracles, [0, 1, 2] * 2) == [False] * 3 + [shared] * 3
        assert ("no longer shares it" in caplog.text) != shared


def test_compile_names_the_partner_that_is_at_fault(tmp_path, capsys):
    g = GraphBuilder()
    good, out = str(save_model(tmp_path / "good.tflite", network(0))), str(tmp_path / "a.h")
    bad = save_model(tmp_path / "bad.tflite", g.graph(g.operator("REAL", (g.input(4),), g.tensor((4,)))))
    for partner, output, words in [
        (bad, tmp_path / "b.h", ["bad.tflite", "does not have this operator"]),
        (FLOAT_LENET, tmp_path / "b.h", [FLOAT_LENET.name, "compile it to a .lnpu image first"]),
        (good, out, ["Two models would be written"]),
    ]:
        assert execute(["compile", good, "-o", out, "--with", str(partner), str(output)]) == 2
        message = " ".join(capsys.readouterr().err.split())
        assert all(each in message for each in words), message
    assert not list(tmp_path.glob("*.h"))
