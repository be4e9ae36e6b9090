"""Transformer encoders with the operators that TensorFlow's converter writes, and scales that suit them."""

import math

from tests.kit.graphs import GraphBuilder


class TransformerBuilder(GraphBuilder):
    """Maps are (batch, tokens, width)."""

    def spanning(self, shape, extent, signed=True):
        """A map for values of up to `extent` in size."""
        if self.dtype.itemsize == 2:
            return self.tensor(shape, extent / 2**15)
        return self.tensor(shape, extent / 128) if signed else self.tensor(shape, extent / 255, -128)

    def extent(self, tensor):
        return tensor.scale * 256**self.dtype.itemsize / 2

    def linear(self, x, width):
        weights, bias, scale = self.weights(x, (width, x.shape[-1]), per_channel=False)
        output = self.tensor((*x.shape[:-1], width), scale)
        return self.operator("FULLY_CONNECTED", (x, weights, bias), output, keep_num_dims=True)

    def layer_norm(self, x):
        size, last, lines = self.extent(x), self.indices([-1]), (*x.shape[:-1], 1)
        mean = self.operator("MEAN", (x, last), self.spanning(lines, size / 3), keep_dims=True)
        centred = self.operator("SUB", (x, mean), self.spanning(x.shape, 1.1 * size))
        squares = self.operator("SQUARED_DIFFERENCE", (x, mean), self.spanning(x.shape, size**2, False))
        variance = self.operator("MEAN", (squares, last), self.spanning(lines, size**2 / 2, False))
        least = self.constant(1, values=127, scale=size**2 / 30_000, zero_point=0)
        variance = self.operator("ADD", (variance, least), self.like(variance))
        factor = self.operator("RSQRT", (variance,), self.spanning(lines, 8 / size, False))
        gains = self.constant(x.shape[-1], scale=3 / 256**self.dtype.itemsize, zero_point=0)
        factors = self.operator("MUL", (factor, gains), self.spanning(x.shape, 8 / size))
        return self.operator("MUL", (centred, factors), self.spanning(x.shape, 3))

    def attention(self, x, heads):
        batch, tokens, width = x.shape
        q, k, v = (
            self.transpose(
                self.reshape(self.linear(x, width), batch, tokens, heads, width // heads), 0, 2, 1, 3
            )
            for _ in "qkv"
        )
        shape, size = (
            (batch, heads, tokens, tokens),
            self.extent(q) * self.extent(k) * math.sqrt(width / heads),
        )
        scores = self.operator("BATCH_MATMUL", (q, k), self.spanning(shape, size / 3), adj_y=True)
        cooling = self.constant(1, values=127, zero_point=0, scale=18 / size / 127)
        weights = self.softmax(self.operator("MUL", (scores, cooling), self.spanning(shape, 6)))
        mixed = self.operator("BATCH_MATMUL", (weights, v), self.spanning(v.shape, 0.7 * self.extent(v)))
        return self.linear(self.reshape(self.transpose(mixed, 0, 2, 1, 3), *x.shape), width)

    def block(self, x, heads, expansion=4):
        """TFLite Micro lacks GELU, so another table stands for it."""
        x = self.binary("ADD", x, self.attention(self.layer_norm(x), heads))
        hidden = self.unary("LEAKY_RELU", self.linear(self.layer_norm(x), expansion * x.shape[-1]), alpha=0.1)
        return self.binary("ADD", x, self.linear(hidden, x.shape[-1]))


def transformer(tokens, width, heads, blocks=1, batch=1, dtype="int8", seed=0):
    g = TransformerBuilder(seed, dtype)
    x = g.linear(g.input(batch, tokens, 16), width)
    for _ in range(blocks):
        x = g.block(x, heads)
    return g.graph(x)
