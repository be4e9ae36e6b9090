"""The ranges that the quantiser chooses, on models with awkward constants, against ONNX Runtime and numpy."""

import numpy as np
import pytest

from litenpu import InputError
from litenpu.compiler.operators.ranges import Range
from litenpu.graph import Graph, Operator, Tensor
from litenpu.models import prepare_model
from litenpu.quantiser import study
from tests.kit.shared import shared_path
from tests.sw.cli.kit import save_model
from tests.sw.onnx.kit import Net, assert_close, kinds
from tests.sw.onnx.random_nets import (
    COMPUTING,
    SELECTING,
    SHAPE,
    exact_conv,
    expected,
    pixels,
    random_net,
    run,
)

BITS = pytest.mark.parametrize("bits", [8, 16])
FLOAT = np.dtype(np.float32)
SAMPLES = pixels()


def channels(net, source, start, stop):
    return net.Slice(source, [start], [stop], [1])


def both(source, *readers):
    return [reader(source) for reader in readers]


def rms_error(found, true):
    return np.sqrt(np.square(found - true, dtype=float).sum() / (np.square(true, dtype=float).sum() or 1))


def seeds(quick, full):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(quick, full))]


CASES = {
    "narrow clip": lambda n: n.Clip(exact_conv(n), -1.0, 1.0),
    "narrow min": lambda n: n.Min(n.Relu(exact_conv(n)), 0.3),
    "clip above": lambda n: n.Clip("x0", 2.8, 4.8),
    "clip below": lambda n: n.Clip("x0", -4.8, -2.8),
    "clip to a point": lambda n: n.Clip(exact_conv(n), 0.01, 0.01),
    "clip behind a pool": lambda n: n.Clip(n.MaxPool(exact_conv(n), kernel_shape=[2, 2]), -0.5, 0.5),
    "clip behind a slope": lambda n: n.Clip(n.LeakyRelu(exact_conv(n), alpha=0.5), -0.5, 0.5),
    "clip behind a join": lambda n: n.Clip(n.Concat(exact_conv(n), "x0", axis=1), -0.5, 0.5),
    "clip behind scales": lambda n: n.Clip(
        n.Mul(n.MaxPool(exact_conv(n), kernel_shape=[1, 1]), np.reshape([1.0, -2, 0, 3], (4, 1, 1))),
        -1.0,
        1.0,
    ),
    "clip behind a mask": lambda n: n.Clip(
        n.Mul(exact_conv(n), n.rng.integers(0, 2, SHAPE) * 1.0), -1.0, 1.0
    ),
    "clip beside its input": lambda n: both(exact_conv(n), lambda x: n.Clip(x, -1.0, 1.0), n.Identity),
    "clip of hard-swish": lambda n: n.Min(n.HardSwish(exact_conv(n)), 0.5),
    "clip of log-softmax": lambda n: n.Max(n.LogSoftmax(exact_conv(n, gains=[1] * 4), axis=1), -1.5),
    "clip of the input": lambda n: both("x0", lambda x: n.Min(x, 0.01), n.Neg),
    "relu6 behind a pool": lambda n: n.Clip(
        n.MaxPool(exact_conv(n, gains=[200] * 4), kernel_shape=[2, 2]), 0.0, 6.0
    ),
    "relu of a mostly negative map": lambda n: both(n.Sub(exact_conv(n, gains=[20]), 45.0), n.Relu, n.Neg),
    "hard sigmoid": lambda n: n.HardSigmoid(n.MaxPool(exact_conv(n, gains=[90] * 4), kernel_shape=[1, 1])),
    "saturated tanh": lambda n: n.Tanh(exact_conv(n)),
    "saturated sigmoid": lambda n: n.Sigmoid(exact_conv(n, gains=[60] * 4)),
    "small tanh": lambda n: n.Tanh(exact_conv(n, gains=[0.01] * 4)),
    "small sigmoid": lambda n: n.Sigmoid(n.Sub(exact_conv(n, gains=[0.1] * 4), 6.0)),
    "flat softmax": lambda n: n.Softmax(n.Flatten(exact_conv(n, gains=[0.3] * 4))),
    "narrow slice": lambda n: channels(n, exact_conv(n, gains=(0.1, 0.1, 50, 50)), 0, 2),
    "narrow gather": lambda n: n.Gather(exact_conv(n, gains=(0.1, 50, 0.1, 50)), [2, 0], axis=1),
    "unequal halves": lambda n: n.Split(
        exact_conv(n, gains=(0.1, 0.1, 50, 50)), axis=1, num_outputs=2, outputs=2
    ),
    "joined and read alone": lambda n: both(
        exact_conv(n, gains=[0.1]), lambda x: n.Concat(x, exact_conv(n), axis=1), n.Identity
    ),
    "joined and cut again": lambda n: channels(n, n.Concat("x0", exact_conv(n, gains=[99]), axis=1), 0, 4),
    "largest of mostly low": lambda n: n.GlobalMaxPool(n.Sub(n.Min(exact_conv(n), 0.5), 0.1)),
    "average that cancels": lambda n: n.AveragePool(
        n.Concat(n.Sub("x0", 0.0), n.Neg(n.Max("x0", 0.3)), axis=2), kernel_shape=[12, 6]
    ),
    "tiny values": lambda n: exact_conv(n, gains=[1e-8] * 4),
}


@BITS
@pytest.mark.parametrize("case", CASES)
def test_every_output_is_close_within_its_own_range(case, bits, tmp_path):
    net = Net(SHAPE)
    path = net.save(CASES[case](net), tmp_path / "net.onnx")
    assert_close(run(path, SAMPLES, calibrate=SAMPLES, bits=bits), expected(path, SAMPLES), 0.03)


@BITS
@pytest.mark.parametrize(
    ("kind", "fill"), [("PADV2", -3.0), ("PADV2", 40.0), ("PAD", 2.0), ("PADV2", -np.inf)]
)
def test_padding_outside_the_inputs_range(kind, fill, bits, tmp_path):
    """Minus infinity is what converters put before a max pool."""
    sides = np.int32([[0, 0], [1, 1], [0, 0], [0, 0]])
    source, padded = Tensor("x", SHAPE, FLOAT), Tensor("padded", (1, 6, 6, 6), FLOAT)
    constants = [Tensor("c", each.shape, each.dtype, None, each) for each in (sides, np.float32([fill]))]
    operators = [Operator(kind, (source, *constants), (padded,))]
    true = np.stack([np.pad(sample, sides, constant_values=fill) for sample in SAMPLES])
    if np.isinf(fill):
        window = {"padding": "VALID", "stride_h": 2, "stride_w": 1, "filter_height": 2, "filter_width": 1}
        operators.append(Operator("MAX_POOL_2D", (padded,), (Tensor("y", (1, 3, 6, 6), FLOAT),), window))
        true = np.maximum(true[:, :, ::2], true[:, :, 1::2])
    path = save_model(tmp_path / "net.tflite", Graph((source,), operators[-1].outputs, tuple(operators)))
    assert_close(run(path, SAMPLES, calibrate=SAMPLES, bits=bits), [true], 0.005)


@pytest.mark.parametrize("seed", seeds(8, 150))
def test_random_selections_lose_nothing(seed, tmp_path):
    net, outputs = random_net(seed, SELECTING)
    path = net.save(list(outputs), tmp_path / "net.onnx")
    found = run(path, SAMPLES, calibrate=SAMPLES, bits=8 + seed % 2 * 8)
    assert_close(found, expected(path, SAMPLES), 0.03)


@pytest.mark.parametrize("seed", seeds(8, 120))
def test_the_report_hides_no_error_of_a_random_model(seed, tmp_path):
    net, outputs = random_net(seed, SELECTING + COMPUTING)
    path, bits = net.save(list(outputs), tmp_path / "net.onnx"), 8 + seed % 2 * 8
    reported = max(error.total for error in prepare_model(path, SAMPLES, bits).errors)
    found = run(path, SAMPLES, calibrate=SAMPLES, bits=bits)
    assert max(map(rms_error, found, expected(path, SAMPLES))) < 1.5 * reported + 0.005


@pytest.mark.parametrize("wrong", [Range(-0.2, 0.2), Range(-200, 200)], ids=["saturating", "coarse"])
def test_the_report_shows_a_wrong_range(wrong, monkeypatch, tmp_path):
    """The convolution, and only it, is given a range that does not suit the Clip behind it."""
    net = Net(SHAPE)
    convolution = exact_conv(net)
    path, plan = net.save(net.Clip(convolution, -1.0, 1.0), tmp_path / "net.onnx"), study.plan

    def planted(*arguments):
        graph, ranges = plan(*arguments)
        return graph, {tensor: wrong if tensor.name == convolution else ranges[tensor] for tensor in ranges}

    monkeypatch.setattr(study, "plan", planted)
    [found], [true] = run(path, SAMPLES, calibrate=SAMPLES), expected(path, SAMPLES)
    errors = prepare_model(path, SAMPLES).errors
    assert rms_error(found, true) > 0.03
    assert errors[-1].total == pytest.approx(rms_error(found, true), rel=0.1)
    assert max(error.own for error in errors) == pytest.approx(errors[-1].total, rel=0.1)


def test_a_saturating_result_and_its_reader_are_one_layer(tmp_path):
    net = Net(SHAPE)
    path = net.save(net.Tanh(exact_conv(net)), tmp_path / "net.onnx")
    errors = prepare_model(path, SAMPLES).errors
    assert [error.kind for error in errors] == ["QUANTIZE", "CONV_2D+TANH"]
    assert errors[-1].own < 0.01


@pytest.mark.parametrize("gate", ["Sigmoid", "HardSigmoid"])
def test_a_gate_does_not_compute_its_input_twice(gate, tmp_path):
    net = Net(SHAPE)
    sums = exact_conv(net, gains=[200] * 4)
    path = net.save(net.Mul(sums, getattr(net, gate)(sums)), tmp_path / "net.onnx")
    assert kinds(prepare_model(path, SAMPLES).graph).count("CONV_2D") == 1


@pytest.mark.parametrize(
    "name",
    [
        "hardtanh_narrow.onnx",
        "clip_outside.onnx",
        "padv2_outside.tflite",
        "qdq_log_softmax.onnx",
        "qdq_two_ranges.onnx",
    ],
)
def test_shared_models_with_awkward_ranges(name):
    path = shared_path(f"faults/{name}")
    samples = None if "qdq" in name else path.with_suffix(".calibration.npy")
    [found] = run(path, [np.load(path.with_suffix(".npy"))], calibrate=samples)
    assert_close(found, [np.load(path.with_suffix(".expected.npy"))], 0.01)


def test_a_softmax_that_its_input_cannot_resolve(tmp_path):
    """Rows far apart leave int8 no steps for the scores. A mask saturates, and coarse logits lose nothing."""
    net, rng = Net((1, 8)), np.random.default_rng(0)
    path, scores = net.save(net.Softmax("x0"), tmp_path / "net.onnx"), rng.normal(0, 2, (16, 1, 8))
    apart = (scores - 3000 * (np.arange(16) % 2).reshape(16, 1, 1)).astype(np.float32)
    with pytest.raises(InputError, match=r"SOFTMAX .* wrong, .* int8 steps of 11.8; .* try --bits 16"):
        prepare_model(path, apart, 8)
    assert prepare_model(path, apart, 16).errors[-1].total < 0.05
    masked = (scores - 3000 * (np.arange(8) > 5)).astype(np.float32)
    assert prepare_model(path, masked, 8).errors[-1].total < 0.05
    assert prepare_model(path, (scores * 300).astype(np.float32), 8).errors[-1].total < 1 / 3
