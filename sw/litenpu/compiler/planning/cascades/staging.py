"""A cascade's inputs from DRAM, as copies into maps of its own. Loads make those copies."""

from collections.abc import Sequence
from dataclasses import replace

from litenpu.compiler.layers import Layer, Scale, View
from litenpu.compiler.layers.moves import moved
from litenpu.compiler.plan import Unfit
from litenpu.compiler.planning.grouping import Remote


def staged(layers: Sequence[Layer], remote: Remote) -> tuple[list[Layer], list[Layer]]:
    """The copies, and the layers that read them. A view that lies within another shares that one's copy."""
    views = dict.fromkeys(
        view for layer in layers for view in layer.inputs if remote(view.buffer) and view.extent
    )
    copies, places = list[Layer](), dict[View, View]()
    for view in sorted(views, key=lambda view: -view.height * view.width * view.channels):
        shared = (moved(view, copy.inputs[0], copy.output) for copy in copies)
        if not (place := next(filter(None, shared), None)):
            place = View.temporary(view.buffer.name, *view.size, view.channels, view.itemsize)
            copies.append(
                Layer.elementwise("load", (view.tidy(),), place, Scale.identity(view.itemsize), (1,))
            )
        places[view] = place
    return copies, [
        replace(layer, inputs=tuple(places.get(view, view) for view in layer.inputs)) if copies else layer
        for layer in layers
    ]


def check_in_step(layers: Sequence[Layer]) -> None:
    for layer in (layer for layer in layers if len(layer.inputs) > 1):
        if len({(view.row_pitch, view.pixel_pitch) for view in map(View.tidy, layer.streams)}) > 1:
            raise Unfit("the operands of one layer would differ in layout")
