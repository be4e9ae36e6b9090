"""Seeded small ONNX models with awkward constants, float or with QuantizeLinear nodes here and there."""

import numpy as np

import litenpu
from tests.sw.onnx.kit import Net, runtime

SHAPE = (1, 4, 6, 6)


def pixels(count=3):
    """Samples that 8 bits hold exactly, so that errors come from the ranges after them."""
    samples = np.random.default_rng(2).integers(0, 256, (count, *SHAPE))
    samples.flat[:2] = 0, 255
    return samples.astype(np.float32) / 255


def run(path, samples, **options):
    """Each output for all the samples, from the emulator."""
    with litenpu.connect("emulator") as npu:
        model = npu.load(path, **options)
        return [np.stack(each) for each in zip(*(model.run(x).outputs for x in samples), strict=True)]


def expected(path, samples):
    """The same from ONNX Runtime."""
    return [np.stack(each) for each in zip(*map(runtime(path), samples), strict=True)]


def exact_conv(net, source="x0", gains=(20, 20, 20, 20)):
    """A convolution of four channels whose weights 8 bits hold exactly."""
    levels = net.rng.integers(-127, 128, (len(gains), 4, 1, 1))
    levels[:, 0], levels[:, 1] = 127, -127
    return net.Conv(source, levels * np.reshape(gains, (-1, 1, 1, 1)) / 127)


def rounded(net, source, scale, zero_point=0, dtype=np.int8):
    parameters = float(scale), dtype(zero_point)
    return net.DequantizeLinear(net.QuantizeLinear(source, *parameters), *parameters)


def _number(net):
    return float(net.rng.choice([-1, 1]) * 10 ** net.rng.uniform(-1.5, 1.5))


def _pool(kind):
    return lambda n, x: getattr(n, kind)(x, kernel_shape=[3, 3], pads=[1] * 4)


SELECTING = [
    lambda n, x: n.Relu(x),
    lambda n, x: n.Clip(x, 0.0, 6.0),
    lambda n, x: n.Clip(x, *sorted([_number(n), _number(n)])),
    lambda n, x: n.Max(x, _number(n)),
    lambda n, x: n.Min(x, _number(n)),
    _pool("MaxPool"),
    lambda n, x: n.Transpose(x, perm=[0, 1, 3, 2]),
    lambda n, x: n.Gather(x, n.rng.choice(n.rng.choice(4, 2), 4), axis=1),
    lambda n, x: n.Pad(n.Slice(x, [1], [5], [2]), [0, 0, 1, 0, 0, 0, 1, 0]),
    lambda n, x: n.Expand(n.ReduceMin(x, [2]), list(SHAPE)),
    lambda n, x: n.Neg(x),
]
"""Steps whose results are as exact as their input's, if the ranges are right. All steps keep the shape."""

COMPUTING = [
    lambda n, x: n.Mul(x, _number(n)),
    lambda n, x: n.Add(x, _number(n)),
    lambda n, x: n.Sub(_number(n), x),
    lambda n, x: n.Mul(x, np.reshape([_number(n) for _ in range(4)], (4, 1, 1))),
    lambda n, x: n.LeakyRelu(x, alpha=float(n.rng.choice([-0.5, 0, 0.01, 0.3, 2]))),
    lambda n, x: n.PRelu(x, n.normal(4, 1, 1)),
    lambda n, x: n.Tanh(x),
    lambda n, x: n.Sigmoid(x),
    lambda n, x: n.HardSigmoid(x),
    lambda n, x: n.HardSwish(x),
    lambda n, x: n.Mul(x, n.Sigmoid(x)),
    lambda n, x: n.Mul(x, x),
    lambda n, x: n.Add(x, n.Transpose(x, perm=[0, 1, 3, 2])),
    lambda n, x: n.Softmax(x, axis=1),
    lambda n, x: n.LogSoftmax(x, axis=3),
    _pool("AveragePool"),
    lambda n, x: n.Expand(n.ReduceMean(x, [2, 3]), list(SHAPE)),
    lambda n, x: n.Expand(n.ReduceSum(x, [2, 3]), list(SHAPE)),
    lambda n, x: n.Slice(n.Concat(x, n.Mul(x, _number(n)), axis=1), [2], [6], [1]),
]


def random_net(seed, steps, *, qdq=False):
    """A convolution with unequal channels, and one or two branches of `steps`.

    Gives the net, and for each output the sum of the scales that the model rounds it to on its way.
    """
    net = Net(SHAPE)
    net.rng = rng = np.random.default_rng(seed)

    def state(value, slack, chance):
        if not qdq or rng.random() > chance:
            return value, slack
        scale, zero_point = abs(_number(net)) / 50, rng.choice([-128, 0, rng.integers(-128, 128)])
        return rounded(net, value, scale, zero_point), slack + scale

    def grow(value, slack, count):
        for _ in range(count):
            value, slack = state(steps[rng.integers(len(steps))](net, value), slack, 0.3)
        return value, slack

    source = rounded(net, "x0", 1 / 255, -128) if qdq else "x0"
    trunk = grow(exact_conv(net, source, [abs(_number(net)) for _ in range(4)]), 0, rng.integers(2))
    return net, dict(grow(*state(*trunk, 0.9), rng.integers(1, 4)) for _ in range(rng.integers(1, 3)))
