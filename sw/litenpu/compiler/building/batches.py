"""Turns a layer on the first image of a batch into layers on all of its images."""

from dataclasses import replace

from litenpu.compiler.building.arrays import FEW_PIECES, MAX_PIECES, Array
from litenpu.compiler.building.builder import Builder
from litenpu.compiler.layers import Layer, View, X, Y
from litenpu.formats.commands import WINDOW_ROW_BITS

FEW_ROWS = 8
"""A layer for each row takes a command for each row of each image, which only pays for so few."""


def first_image(array: Array) -> View:
    return array.take(0, range(1)).maps()[0]


def emit_batch(builder: Builder, layer: Layer, source: Array, result: Array) -> None:
    """`layer` is on parts of the first images of two arrays. The source has all its rows."""
    for each in _batched(layer, source, result):
        builder.emit(each)


def _batched(layer: Layer, source: Array, result: Array) -> list[Layer]:
    """One layer, if the rows of results are evenly spaced. Else one for each row or for each image."""
    count, rows, pitch = source.shape[0], layer.output.height, result.strides[0]
    if count == 1:
        return [layer]
    if rows == 1 or rows * layer.output.row_pitch == pitch:
        return [_stacked(layer, source, pitch)]
    FEW_PIECES.require(min(rows, count) <= MAX_PIECES)
    if rows < count and (rows <= FEW_ROWS or count > MAX_PIECES):
        singles = (_with_rows_skipped(layer, row) for row in range(rows))
        return [_stacked(single, source, pitch) for single in singles]
    return [
        replace(
            layer,
            inputs=(_moved(layer.inputs[0], image * source.strides[0]),),
            output=_moved(layer.output, image * pitch),
        )
        for image in range(count)
    ]


def _moved(view: View, distance: int) -> View:
    return replace(view, offset=view.offset + distance)


def _with_rows_skipped(layer: Layer, row: int) -> Layer:
    """One row of results, from all of the layer's input."""
    top, left = layer.window.padding
    window = replace(layer.window, padding=(top - row * layer.window.stride[Y], left))
    output, macs = layer.output.slice(Y, row, 1), layer.macs // layer.output.height
    return replace(layer, output=output, window=window, macs=macs)


def _stacked(layer: Layer, source: Array, pitch: int) -> Layer:
    """The images one below the other. If the window steps from each into the next, they are one tall map."""
    (count, height), rows, window = source.shape[:2], layer.output.height, layer.window
    view = layer.inputs[0]
    above = (view.offset - source.offset) // view.row_pitch
    span, top = layer.span(Y), window.padding[Y] - above
    stride = window.stride[Y] if rows > 1 or span >> WINDOW_ROW_BITS else span
    seamless = not top and span <= stride and rows * stride == height
    return replace(
        layer,
        inputs=(replace(_moved(view, -above * view.row_pitch), height=count * height),),
        output=replace(layer.output, height=count * rows, row_pitch=pitch // rows),
        window=replace(window, stride=(stride, window.stride[X]), padding=(top, window.padding[X])),
        images=1 if seamless else count,
        macs=count * layer.macs,
    )
