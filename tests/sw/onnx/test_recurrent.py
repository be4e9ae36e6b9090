"""LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import pytest

from litenpu import InputError
from litenpu.models import read_model
from tests.sw.onnx.kit import Net, assert_like_runtime, assert_same_meaning

STEPS, BATCH, DEPTH, SIZE = 4, 2, 6, 5
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def layer(net, kind, *more, **attributes):
    count, rows = 1 + (attributes.get("direction") == "bidirectional"), GATES[kind] * SIZE
    weights = net.normal(count, rows, DEPTH), net.normal(count, rows, SIZE), net.normal(count, 2 * rows)
    return getattr(net, kind)(
        "x0", *weights, *more, hidden_size=SIZE, outputs=2 + (kind == "LSTM"), **attributes
    )


def state(net):
    return net.normal(1, BATCH, SIZE)


CASES = {
    "lstm": lambda n: layer(n, "LSTM"),
    "lstm_both_ways": lambda n: layer(n, "LSTM", direction="bidirectional"),
    "lstm_from_constants": lambda n: layer(n, "LSTM", np.int32([STEPS] * BATCH), state(n), state(n)),
    "lstm_from_inputs": lambda n: layer(n, "LSTM", "", "x1", n.Neg("x1")),
    "lstm_peepholes": lambda n: layer(n, "LSTM", "", "", state(n), n.normal(1, 3 * SIZE), clip=0.8),
    "lstm_hard": lambda n: layer(n, "LSTM", activations=["HardSigmoid", "Relu", "Tanh"]),
    "gru": lambda n: layer(n, "GRU", "", state(n), direction="reverse"),
    "gru_of_pytorch": lambda n: layer(n, "GRU", linear_before_reset=1, direction="bidirectional"),
    "gru_from_constants": lambda n: layer(n, "GRU", "", state(n), linear_before_reset=1),
    "rnn": lambda n: layer(n, "RNN", "", "x1", activations=["Relu"]),
}


@pytest.mark.parametrize("name", CASES)
def test_meaning(name, tmp_path):
    net = Net((STEPS, BATCH, DEPTH), (1, BATCH, SIZE))
    assert_same_meaning(net.save(CASES[name](net), tmp_path / "net.onnx"))


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.full] * (name not in ("lstm", "gru"))) for name in CASES]
)
def test_on_the_emulator(name, tmp_path):
    net = Net((STEPS, BATCH, DEPTH), (1, BATCH, SIZE))
    assert_like_runtime(net.save(CASES[name](net), tmp_path / "net.onnx"), share=0.05)


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (lambda n: layer(n, "GRU", np.int32([STEPS, 1])), "sequence_lens"),
        (lambda n: layer(n, "LSTM", input_forget=1), "input_forget"),
        (lambda n: layer(n, "RNN", activations=["Affine"]), "activation 'affine'"),
    ],
)
def test_refusals(case, words, tmp_path):
    net = Net((STEPS, BATCH, DEPTH))
    with pytest.raises(InputError, match=words):
        read_model(net.save(case(net), tmp_path / "net.onnx"))
