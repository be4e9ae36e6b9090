"""Runs a `Network` in plain numpy, straight from the definitions of its layers."""

from dataclasses import replace

import numpy as np

from litenpu.compiler.layers import CpuKernel
from litenpu.emulator.kernels import run_kernel
from litenpu.formats.commands import Pool, Rounding
from litenpu.formats.functions import Source


class Evaluation:
    """One inference. Inputs and outputs are the integer tensors, also at a float edge.

    `previous` is the evaluation of the step before, if there is one.
    """

    def __init__(self, network, inputs, previous=None):
        self.memory = {}
        for state in network.states:
            held = previous.memory[state.after] if previous else np.frombuffer(state.initial, np.uint8)
            self._bytes(state.before)[:] = held
        for binding, array in zip(network.inputs, inputs, strict=True):
            self.value(binding)[...] = array
        for layer in network.layers:
            if isinstance(layer, CpuKernel):
                result = run_kernel(layer.kind, layer.parameters, self._bytes(layer.input).tobytes())
                self._bytes(layer.writes)[:] = np.frombuffer(result, np.uint8)
            else:
                for image in map(layer.of_images, range(layer.images)):
                    self._array(image.output)[...] = self._compute(image)
        self.outputs = [self.value(binding) for binding in network.outputs]

    def value(self, binding):
        return self._bytes(binding.buffer).view(binding.tensor.dtype).reshape(binding.tensor.shape)

    def _bytes(self, buffer):
        if buffer not in self.memory:
            self.memory[buffer] = np.frombuffer(bytearray(buffer.data or b"\xa5" * buffer.size), np.uint8)
        return self.memory[buffer]

    def _array(self, view):
        shape = (view.height, view.width, view.channels)
        pitches = (view.row_pitch, view.pixel_pitch, view.itemsize)
        return np.ndarray(shape, f"<i{view.itemsize}", self._bytes(view.buffer), view.offset, pitches)

    def _compute(self, layer):
        if layer.function:
            return self._function(layer)
        if layer.kind == "product":
            x, w = (
                self._array(v).astype(np.int64) - zero
                for v, zero in zip(layer.inputs, layer.zero_points, strict=True)
            )
            return scaled(x @ (w.swapaxes(1, 2) if layer.transposed else w), layer.scale)
        if layer.kind == "resize":
            total, bits = self._array(layer.inputs[0]).astype(np.int64), 0
            for axis, taps in enumerate(layer.axes):
                low, high = total.take(taps.first, axis), total.take(taps.last, axis)
                total = (low << taps.bits) + (high - low) * taps.share.reshape(-1, *[1] * (2 - axis))
                bits += taps.bits
            return scaled(np.sign(total) * ((2 * np.abs(total) >> bits) + 1 >> 1), layer.scale)
        if layer.kind == "elementwise":
            values = [self._array(view).astype(np.int64) for view in layer.inputs]
            total = sum(value * factor for value, factor in zip(values, layer.coefficients, strict=True))
            total, scale = total + (values[0] * values[1] if layer.product else 0), layer.scale
            if scale.threshold is None:
                return scaled(total, scale)
            below = scaled(total, replace(scale, table=None))
            return np.where(values[0] < scale.threshold, below, scale.table[values[0]])
        taps = self._taps(layer)
        if layer.weights is not None:
            groups = len(set(layer.origins))
            return scaled(sum(_weigh(tap, layer.weights[:, y, x], groups) for y, x, tap in taps), layer.scale)
        stack = np.array([tap for _, _, tap in taps])
        if not layer.pick:
            return scaled(stack.sum(0), layer.scale)
        return (np.max if layer.pick is Pool.MAX else np.min)(scaled(stack, layer.scale), axis=0)

    def _function(self, layer):
        """No key may leave the table."""
        held = {Source.ZERO: 0, Source.TWO: 2}
        for op, held[Source.FIRST], held[Source.SECOND], source in layer.function.operations:
            held[Source.VALUE] = 0 if source is None else self._array(layer.inputs[source]).astype(np.int64)
            factor, addend = held[op.factor], held[op.addend]
            if op.left is Source.ENTRY:
                key = held[Source.VALUE] + held[op.key]
                index = op.origin + (key >> 7 if op.curve else key)
                assert index.min() >= 0
                held[op.left] = word = layer.function.table[index]
                if op.curve:
                    held[op.left], factor, addend = word >> 16, key & 127, word.astype(np.int16)
            product = np.asarray(held[op.left] - held[op.right]).astype(np.int32).astype(np.int64) * factor
            shift = (op.shift + held[op.shift_by]) % 128
            nudge = op.twice * (shift > 31) * np.where(product < 0, -(1 << 30), 1 << 30)
            value = ((product + nudge >> shift - 1) + 1 >> 1 << op.lift) + addend
            assert np.all(shift > 0)
            value = value << 30 >> 30  # It wraps to 34 bits.
            if op.reduce:
                value = (np.sum, np.min, np.argmin)[op.reduce - 1](value, axis=-1, keepdims=True)
            value = value.clip(*((layer.scale.low, layer.scale.high) if op.narrow else (-(2**31), 2**31 - 1)))
            held[op.into or None] = value = np.frexp(value)[1] if op.measure else value
        return value

    def _taps(self, layer):
        """For each place in the kernel, the input that every output sees there."""
        window, source = layer.window, self._array(layer.inputs[0]).astype(np.int64)
        bordered = np.pad(source, ((0, 1), (0, 1), (0, 0)), constant_values=window.pad_value)

        def positions(axis, tap, count):
            wanted = (
                np.arange(count) * window.stride[axis] + tap * window.dilation[axis] - window.padding[axis]
            )
            return np.where((wanted >= 0) & (wanted < source.shape[axis]), wanted, -1)

        for y, x in np.ndindex(window.kernel):
            rows, columns = positions(0, y, layer.output.height), positions(1, x, layer.output.width)
            yield y, x, bordered[np.ix_(rows, columns)]


def _weigh(tap, weights, groups):
    """Doubles hold these sums exactly, and multiply much faster than integers."""
    pixels = tap.reshape(-1, groups, weights.shape[1]).transpose(1, 0, 2).astype(float)
    sums = pixels @ weights.reshape(groups, -1, weights.shape[1]).transpose(0, 2, 1).astype(float)
    return sums.transpose(1, 0, 2).reshape(*tap.shape[:2], -1).astype(np.int64)


def scaled(total, scale):
    """What a lane makes of a sum."""
    wide = scale.rounding is Rounding.WIDE
    total = total + scale.bias
    assert np.all(np.abs(total) < 1 << 39) or not wide, "the sum overflows"
    total = total if wide else np.int64(total) << 30 >> 30  # It wraps to 34 bits.
    assert np.all((scale.multiplier >= 0) & (scale.multiplier < 1 << (17 if wide else 31)))
    assert np.all((scale.shift >= 1) & (scale.shift <= 63))
    product = total * scale.multiplier
    if scale.rounding is Rounding.TWICE:
        product = product + np.where(scale.shift > 31, np.where(total < 0, -(1 << 30), 1 << 30), 0)
    result = np.clip((((product >> scale.shift - 1) + 1) >> 1) + scale.zero_point, scale.low, scale.high)
    return result if scale.table is None else scale.table[result & 0xFF]
