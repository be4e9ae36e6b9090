"""Small float networks that int8 serves badly, and the measure of a result."""

import numpy as np

from tests.sw.onnx.kit import Net

SHAPE = (1, 3, 8, 8)


def decibels(found, true):
    return 10 * np.log10(np.square(true, dtype=float).sum() / np.square(found - true, dtype=float).sum())


def pictures(count, seed=0):
    """Noise over a colour, so that their means differ."""
    rng = np.random.default_rng(seed)
    return (rng.normal(0, 0.5, (count, *SHAPE)) + rng.uniform(-1, 1, (count, 1, 3, 1, 1))).astype(np.float32)


def block(path, narrow, curve="HardSwish"):
    """An inverted residual with a gate. Half of its channels have the gain `narrow`, which is undone next."""
    net = Net(SHAPE)
    gains = np.where(net.rng.permutation(32) < 16, narrow, 1).reshape(32, 1, 1, 1)
    x = getattr(net, curve)(net.Conv("x0", 4 * net.normal(32, 3, 3, 3) * gains, pads=[1] * 4))
    x = net.Conv(x, net.normal(32, 1, 3, 3) / gains / 4, net.normal(32), group=32)
    gate = net.Sigmoid(net.Conv(net.GlobalAveragePool(x), net.normal(32, 32, 1, 1) / 16, net.normal(32)))
    x = net.Relu(net.Conv(net.Mul(x, gate), net.normal(64, 32, 3, 3) / 8))
    return net.save(net.Gemm(net.Flatten(net.GlobalAveragePool(x)), net.normal(64, 10)), path)


def shared_map(path):
    """A map with two readers, one of which amplifies its narrow channels. Only 16 bits can serve both."""
    net = Net(SHAPE)
    gains = np.repeat([0.003, 1], 4).reshape(8, 1, 1, 1)
    x = net.HardSwish(net.Conv("x0", 4 * net.normal(8, 3, 3, 3) * gains, pads=[1] * 4))
    y = net.Add(net.Conv(x, net.normal(8, 1, 3, 3) * 0.003 / gains**2, group=8, pads=[1] * 4), net.Tanh(x))
    y = net.Relu(net.Conv(y, net.normal(64, 8, 3, 3), pads=[1] * 4))
    return net.save(net.Conv(y, net.normal(64, 64, 3, 3)), path)
