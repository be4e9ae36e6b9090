"""Small models that keep state, as Keras's streaming layers are converted."""

from dataclasses import replace

import numpy as np

from litenpu.graph import State
from tests.kit.graphs import GraphBuilder


def new_state(g, like, shape=None):
    """A state's `before`, quantised like `like`, and random values for it to start from."""
    before = g.like(like, shape)
    return before, g.constant(*before.shape, dtype=before.dtype).data


def part(g, source, start, stop, axis=1):
    cuts = [slice(start, stop) if n == axis else slice(None) for n in range(len(source.shape))]
    return g.slice(source, *cuts)


def remember(g, states, source, length, axis=1):
    """`source` behind its last `length` positions on `axis` of earlier steps. Adds the state to `states`."""
    before, initial = new_state(g, source, (*source.shape[:axis], length, *source.shape[axis + 1 :]))
    window = g.concatenate([before, source], axis)
    states.append(State(before, part(g, window, -length, None, axis), initial))
    return window


def streamer(seed=0, dtype="int8"):
    """Two streaming convolutions, and a ring that turns at each step, so that none goes unnoticed."""
    g, states = GraphBuilder(seed, dtype), []
    x = g.conv(remember(g, states, g.input(1, 2, 1, 5), 3), 6, kernel=(5, 1), padding="VALID")
    x = g.depthwise(remember(g, states, x, 4), kernel=(5, 1), padding="VALID")
    ring, initial = new_state(g, x, (1, 7, 1, 6))
    first = part(g, ring, 0, 1)
    states.append(State(ring, g.concatenate([part(g, ring, 1, 7), first], 1), initial))
    return replace(g.graph(x, first), states=tuple(states))


def dequantised(g, source):
    return g.operator("DEQUANTIZE", (source,), g.tensor(source.shape, dtype="float32"))


def remember_in_floats(g, states, x):
    """Like `remember`, with a float variable. The values are joined on either side of its QUANTIZE."""
    length, model = g.between(1, 6), g.pick(x, g.tensor(x.shape)) if x.dtype == np.int8 else x
    before = g.tensor((x.shape[0], length, *x.shape[2:]), dtype="float32")
    if g.pick(True, False):
        window = g.concatenate([g.operator("QUANTIZE", (before,), g.like(model, before.shape)), x], 1)
        after = dequantised(g, part(g, window, -length, None))
    else:
        floats = g.concatenate([before, dequantised(g, x)], 1)
        window = g.operator("QUANTIZE", (floats,), g.like(model, floats.shape))
        after = part(g, floats, -length, None)
    states.append(State(before, after, g.rng.normal(0, 2, before.shape).astype(np.float32)))
    return window
