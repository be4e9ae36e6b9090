"""Weights of more than 8 bits, such as those that had a zero point."""

from dataclasses import replace

import numpy as np
import pytest

from litenpu.compiler.layers import Layer, Window
from tests.sw.planning.networks import ULX3S, Sketch, assert_exact, commands, random_window
from tests.sw.planning.test_random import core_for, seeds


def with_weights(sketch, weights, groups=1):
    """The sketch's last layer with other weights, and a scale that suits them."""
    old = sketch.layers.pop()
    scale = sketch.scale(len(weights), int(2 * weights.std() * weights[0].size ** 0.5) + 1)
    layer = Layer.convolution(old.name, old.inputs[0], old.output, scale, old.window, weights, groups)
    sketch.layers.append(replace(layer, scale=replace(scale, bias=scale.bias // 16)))
    return sketch.network(old.output)


def wide_network(seed):
    sketch = Sketch(seed, itemsize=2 if seed % 5 == 4 else 1)
    pick, integer = sketch.rng.choice, sketch.integer
    depth = int(pick([1, 3, 20, 70]))
    groups = int(pick([1, depth]))
    source = sketch.input(integer(1, 9), integer(1, 9), depth)
    sketch.convolution(source, depth if groups > 1 else integer(1, 40), random_window(sketch, 3), groups)
    shape = sketch.layers[-1].weights.shape
    weights = [
        sketch.rng.integers(-255, 256, shape),
        sketch.rng.normal(0, 45, shape).astype(int),
        pick([-32768, 32767, 32640, 300, -1], shape) * (sketch.rng.random(shape) < 0.2),
    ][integer(0, 2)]
    return with_weights(sketch, weights, groups)


@pytest.mark.parametrize("seed", seeds(36, 400))
def test_random_layer(seed):
    assert_exact(wide_network(seed), core_for(seed))


def test_a_few_wide_weights_take_few_steps():
    sketch = Sketch()
    sketch.convolution(sketch.input(8, 8, 256), 16, Window())
    weights = sketch.rng.integers(-100, 100, (16, 1, 1, 256))
    weights[3, 0, 0, 77] = 200
    image = assert_exact(with_weights(sketch, weights), ULX3S)
    assert {command.segments for command in commands(image)} == {2}
    assert np.sum([each.size for each in image.allocations if each.use == "resident"]) == 17 * 256
