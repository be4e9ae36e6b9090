"""A cascade by channels: a layer and the depthwise ones behind it take turns on a few channels each.

It serves where rows cannot: small maps with so many channels that the layers' weights do not fit together.
"""

from collections.abc import Sequence
from dataclasses import replace

from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.layers import Layer, View
from litenpu.compiler.plan import Choice, Group, Location, Turn, Unfit
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.grouping import Alone, Remote
from litenpu.compiler.planning.sizing import Site
from litenpu.formats.config import Config


class ByChannels:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self._channels = layers[0].output.channels
        self._channel_bytes = sum(layer.writes.size for layer in layers[:-1]) // self._channels

    def __str__(self) -> str:
        return f"by channels, from layer {self.layers[0].name} to layer {self.layers[-1].name}"

    @staticmethod
    def can_read(reader: Layer, view: View, written: View) -> bool:
        """Whether `reader` takes each channel of `written` by itself."""
        same = (view.channels, view.itemsize) == (written.channels, written.itemsize)
        pixels = all(
            size % written.pixel_bytes == 0 for size in (view.offset, view.row_pitch, view.pixel_pitch)
        )
        return len(reader.inputs) == 1 and not reader.broadcast and reader.depthwise and same and pixels

    def need(self, remote: Remote, config: Config) -> int:
        return config.cols * self._channel_bytes + Alone(self.layers[0]).need(remote, config)

    def commands(self, remote: Remote, room: int, config: Config) -> int:
        """How many turns the layers take in `room`, which is at least their `need`."""
        if any(map(remote, self.layers[0].reads)):
            raise Unfit("each round would fetch the input from DRAM again")
        return len(self._slices(remote, room, config)) * len(self.layers)

    def plan(self, site: Site) -> Group:
        free = site.workspace
        slices = self._slices(site.in_dram, len(free), site.board.config)
        inner = {}
        for layer in self.layers[:-1]:
            size = layer.writes.size // self._channels * len(slices[0])
            why = f"{len(slices[0])} of its {self._channels} channels at a time, {size:,} bytes"
            inner[layer.writes], free = Location(None, free.start, why, size), free[size:]
        site = replace(site.within(self.layers, inner), workspace=free)

        def compact(view: View) -> View:
            """A slice of an inner map has that map's place to itself."""
            if view.buffer not in inner:
                return view
            pixel = self._channels * view.itemsize
            rows, pixels, offset = (
                n // pixel * view.pixel_bytes for n in (view.row_pitch, view.pixel_pitch, view.offset)
            )
            return replace(view, row_pitch=rows, pixel_pitch=pixels, offset=offset)

        turns, whys = list[Turn](), dict[int, tuple[str, ...]]()
        for channels in slices:
            for member, layer in enumerate(self.layers):
                part = layer.channels(channels.start, channels.stop)
                part = replace(part, inputs=tuple(map(compact, part.inputs)), output=compact(part.output))
                choice = choose(part, site)
                whys.setdefault(member, choice.why)
                turns += site.turns(choice.cuts, member)
        choices = tuple(
            Choice(layer, tuple(turn.cut for turn in turns if turn.member == member), whys[member])
            for member, layer in enumerate(self.layers)
        )
        why = f"in a cascade {self}, which makes {len(slices[0])} channels a round"
        return Group(choices, tuple(turns), inner, why)

    def _slices(self, remote: Remote, room: int, config: Config) -> list[range]:
        room -= Alone(self.layers[0]).need(remote, config)
        groups = pieces(range(0, self._channels, config.cols), room // self._channel_bytes // config.cols)
        return [range(each.start, min(each.stop, self._channels)) for each in groups]
