"""Products of matrices against TFLite Micro, on large and on tiny cores."""

import math

import numpy as np
import pytest

from tests.kit.graphs import GraphBuilder
from tests.sw.planning.test_random import assert_matches_oracle, core_for, seeds


def matmul(g, left, right, adj_x=False, adj_y=False):
    depth, rows = left.shape[-2:][:: 1 if adj_x else -1]
    shape = (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, right.shape[-1 - adj_y])
    scale = left.scale * right.scale * math.sqrt(depth) * 256**g.dtype.itemsize * g.rng.uniform(0.5, 1)
    return g.operator("BATCH_MATMUL", (left, right), g.tensor(shape, scale), adj_x=adj_x, adj_y=adj_y)


def random_product(seed):
    """Each operand is an input, a constant, a map that can stay on chip, or a transposed one."""
    g = GraphBuilder(seed, "int16" if seed % 5 == 4 else "int8")
    rows, depth, columns = (g.pick(1, 2, 7, 16, 19, 33, 70) for _ in range(3))
    most = 150 * core_for(seed).config.macs // g.dtype.itemsize**2
    rows = max(1, min(rows, most // depth // columns))
    batch, constant = [g.between(1, 3) for _ in range(g.pick(0, 1, 1, 2, 3))], g.pick(0, 1, 2, 2, 2, 2)
    batch = batch if 10 * rows * depth * columns < most else batch[:1]
    adjoint, operands = [g.pick(False, True) for _ in "xy"], []
    for position, sizes in enumerate([(rows, depth), (depth, columns)]):
        shape = [g.pick(size, size, 1) for size in batch[g.pick(0, 0, 1) :]]
        shape += sizes[::-1] if adjoint[position] else sizes
        zero = g.pick(None, None, -128, 127, 0) if g.dtype == np.int8 else 0
        order = g.rng.permutation(len(shape)).tolist()
        if position == constant:
            operands.append(g.constant(*shape, zero_point=zero))
        elif g.pick(False, False, True):
            operands.append(g.transpose(g.input(*np.take(shape, np.argsort(order)), zero_point=zero), *order))
        else:
            x = g.input(*shape, zero_point=zero)
            operands.append(g.quantize(x, scale=x.scale, zero_point=zero) if g.pick(False, True) else x)
    return g.graph(matmul(g, *operands, *adjoint))


@pytest.mark.parametrize("seed", seeds(24, 600))
def test_random_product(seed):
    assert_matches_oracle(random_product(seed), core_for(seed), count=3)
