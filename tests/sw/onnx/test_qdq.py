"""QDQ models, from ONNX Runtime's quantiser and by hand, against ONNX Runtime."""

import numpy as np
import pytest
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

import litenpu
from litenpu.compiler.lowering import needs_calibration
from litenpu.models import read_model
from tests.sw.onnx.kit import Net, assert_close, kinds, random_samples, runtime
from tests.sw.onnx.random_nets import SELECTING, SHAPE, exact_conv, expected, pixels, random_net, rounded, run
from tests.sw.onnx.test_exporters import EXPORTED

STYLES = {
    "int8": {},
    "per_channel": {"per_channel": True},
    "uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "float_weights": {"extra_options": {"AddQDQPairToWeight": True, "ActivationSymmetric": True}},
}


class Feed(CalibrationDataReader):
    def __init__(self, name, samples):
        self.rows = ({name: sample} for sample in samples)

    def get_next(self):
        return next(self.rows, None)


def quantised(source, path, **style):
    graph = read_model(source).graph
    [samples] = random_samples(graph)
    quantize_static(source, path, Feed(graph.inputs[0].name, samples), **style)
    return samples


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("name", ["classic_script", "mobile_dynamo", "dense_dynamo", "sound_dynamo"])
def test_runs_without_calibration(name, style, tmp_path):
    path = tmp_path / "qdq.onnx"
    samples = quantised(EXPORTED / f"{name}.onnx", path, **STYLES[style])
    reference = runtime(path)
    with litenpu.connect("emulator") as npu:
        model = npu.load(path)
        for sample in samples[:3]:
            assert_close(model.run(sample).outputs, reference(sample), 0.08)


@pytest.mark.parametrize("style", ["int8", "per_channel"])
def test_keeps_the_models_own_weights_and_ranges(style, tmp_path):
    net = Net((1, 3, 6, 6))
    source = net.save(net.Relu(net.Conv("x0", net.normal(4, 3, 3, 3), net.normal(4))), tmp_path / "net.onnx")
    path = tmp_path / "qdq.onnx"
    samples = quantised(source, path, **STYLES[style])
    with litenpu.connect("emulator") as npu:
        model, reference = npu.load(path), runtime(path)
        equal = [model.run(sample).outputs[0] == reference(sample)[0] for sample in samples]
    assert np.mean(equal) > 0.99


def test_a_second_range_for_one_tensor_clamps_it(tmp_path):
    net = Net((1, 8))
    value = "x0"
    for scale, zero_point in ((0.01, np.int8(0)), (0.002, np.int8(-128))):
        value = net.DequantizeLinear(net.QuantizeLinear(value, scale, zero_point), scale, zero_point)
    with litenpu.connect("emulator") as npu:
        model = npu.load(net.save(value, tmp_path / "net.onnx"))
        [found] = model.run(np.array([-1, -0.1, 0, 0.1, 0.2, 0.5, 0.6, 1])).outputs
    np.testing.assert_allclose(found[0], [0, 0, 0, 0.1, 0.2, 0.5, 0.51, 0.51], atol=1e-6)


SAMPLES = pixels()


def entered(net):
    return rounded(net, "x0", 1 / 255, -128)


def sums(net):
    """The float result of a convolution, within 60 of 0."""
    return exact_conv(net, entered(net))


def stated(net):
    return rounded(net, sums(net), 0.4)


def fan_out(net, source, *scales):
    return [rounded(net, source, scale) for scale in scales]


def behind_views(net, source, coarse):
    return [rounded(net, net.Flatten(source), 0.004), rounded(net, net.Transpose(source), coarse)]


STATED = {
    "fine then coarse": lambda n: fan_out(n, sums(n), 0.004, 0.4),
    "coarse then fine": lambda n: fan_out(n, sums(n), 0.4, 0.004, 0.4),
    "behind views": lambda n: behind_views(n, sums(n), 0.4),
    "behind a pool": lambda n: fan_out(n, n.MaxPool(sums(n), kernel_shape=[2, 2]), 0.004, 0.4),
    "on the input": lambda n: fan_out(n, "x0", 0.0003, 0.01),
    "on the input, behind views": lambda n: behind_views(n, "x0", 0.02),
    "on an input that is scaled": lambda n: rounded(
        n, n.Mul("x0", np.reshape([1.0, 50, 1, 9], (4, 1, 1))), 0.01
    ),
    "before and after rounding": lambda n: [x := entered(n), rounded(n, x, 0.002, 9, np.uint8), n.Relu(x)],
    "read unrounded too": lambda n: [x := n.Neg(stated(n)), rounded(n, x, 0.004)],
    "a chain": lambda n: rounded(n, rounded(n, rounded(n, sums(n), 0.01, -128), 0.0231, 100), 0.003),
    "a fine average": lambda n: rounded(n, n.AveragePool(stated(n), kernel_shape=[6, 6]), 0.04),
    "a fine sigmoid": lambda n: rounded(n, n.Sigmoid(stated(n)), 1e-4, -128),
    "a fine softmax": lambda n: rounded(n, n.Softmax(n.Flatten(entered(n))), 1e-4, -128),
    "a class": lambda n: n.ArgMax(entered(n), axis=2),
    "log-softmax": lambda n: n.LogSoftmax(stated(n), axis=1),
    "flat softmax": lambda n: n.Softmax(n.Flatten(entered(n))),
    "a sum": lambda n: n.ReduceSum(n.Sub(entered(n), 0.5)),
    "a mean": lambda n: n.ReduceMean(n.Sub(entered(n), 0.5), [2, 3]),
    "a product": lambda n: n.Mul(rounded(n, sums(n), 2.0), rounded(n, sums(n), 2.0)),
    "a narrow clip": lambda n: n.Clip(stated(n), -0.5, 0.7),
    "a clip outside": lambda n: n.Clip(entered(n), 2.8, 4.8),
    "hard-swish's dip": lambda n: n.HardSwish(rounded(n, sums(n), 0.1, 127)),
    "a part of a join": lambda n: n.Slice(n.Concat(entered(n), stated(n), axis=1), [0], [4], [1]),
}


@pytest.mark.parametrize("case", STATED)
def test_ranges_that_are_stated_or_follow(case, tmp_path):
    net = Net(SHAPE)
    path = net.save(STATED[case](net), tmp_path / "net.onnx")
    assert_close(run(path, SAMPLES), expected(path, SAMPLES), 0.03)


OPEN = {
    "a convolution": sums,
    "a convolution that a range clamps": lambda n: exact_conv(n, rounded(n, sums(n), 0.1, -128)),
    "a convolution that is also an output": lambda n: [x := sums(n), rounded(n, x, 0.004)],
    "an input that is also read unrounded": lambda n: [rounded(n, "x0", 0.001), n.Neg("x0")],
    "an input with ranges far apart": lambda n: [rounded(n, "x0", 0.001), n.Min(rounded(n, "x0", 9.0), 1.0)],
}


@pytest.mark.parametrize("case", OPEN)
def test_an_open_range_needs_calibration_which_keeps_the_others(case, tmp_path):
    net = Net(SHAPE)
    path = net.save(OPEN[case](net), tmp_path / "net.onnx")
    with pytest.raises(litenpu.InputError, match=r"does not state every range.*pass --calibrate"):
        run(path, SAMPLES)
    for bits in (8, 16):
        assert_close(run(path, SAMPLES, calibrate=SAMPLES, bits=bits), expected(path, SAMPLES), 0.03)


def test_equal_ranges_cost_nothing(tmp_path):
    net = Net(SHAPE)
    path = net.save(fan_out(net, net.Relu(sums(net)), 0.4, 0.4), tmp_path / "net.onnx")
    found = kinds(read_model(path).graph)
    assert (found.count("CONV_2D"), found.count("QUANTIZE")) == (1, 1)


@pytest.mark.parametrize("parameters", [(0.2, np.int8(3)), (0.1, np.int8(4)), (0.1,)])
def test_another_scale_or_zero_point_on_the_way_back_is_refused(parameters, tmp_path):
    net = Net(SHAPE)
    floats = net.DequantizeLinear(net.QuantizeLinear("x0", 0.1, np.int8(3)), *parameters)
    with pytest.raises(litenpu.InputError, match="does not undo a QuantizeLinear"):
        read_model(net.save(floats, tmp_path / "net.onnx"))


@pytest.mark.parametrize(
    "seed", [*range(12), *(pytest.param(n, marks=pytest.mark.full) for n in range(12, 100))]
)
def test_random_ranges_are_kept_to_a_step_each(seed, tmp_path):
    net, slacks = random_net(seed, SELECTING, qdq=True)
    path = net.save(list(slacks), tmp_path / "net.onnx")
    samples = SAMPLES if needs_calibration(read_model(path).graph) else None
    pairs = zip(run(path, SAMPLES, calibrate=samples), expected(path, SAMPLES), strict=True)
    for (found, true), slack in zip(pairs, slacks.values(), strict=True):
        np.testing.assert_allclose(
            found, true, rtol=0, atol=1.001 * slack + 0.03 * np.ptp(np.append(true, 0))
        )
