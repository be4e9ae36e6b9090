"""A cascade by channels: a layer and those behind it that keep channels apart take turns on a few each.

It serves where rows cannot: small maps with so many channels that the layers' weights do not fit together.
"""

from collections.abc import Sequence
from dataclasses import replace

from litenpu.compiler.emission.drafts import pieces
from litenpu.compiler.layers import Buffer, Layer, View
from litenpu.compiler.layers.resize import Resize
from litenpu.compiler.plan import Choice, Group, Location, Turn, Unfit
from litenpu.compiler.planning.cascades.costs import Costs, Demand
from litenpu.compiler.planning.cascades.staging import staged
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.grouping import Remote, check_room
from litenpu.compiler.planning.sizing import Site
from litenpu.formats.config import Config


class ByChannels:
    """The layers from number `first` on. Inputs of the first that lie in DRAM are loaded once, and stay."""

    def __init__(self, layers: Sequence[Layer], first: int, inner: Sequence[Buffer], costs: Costs) -> None:
        self.layers, self.inner, self._first, self._costs = layers, inner, first, costs
        self._channels = layers[0].output.channels
        self._others = [view for layer in layers[1:] for view in layer.inputs if view.buffer not in inner]
        """Further operands, such as a shortcut. They come from DRAM, a slice at a time."""
        sizes = (*(b.size for b in inner), *(v.height * v.width * v.pixel_bytes for v in self._others))
        self._channel_bytes = sum(sizes) // self._channels

    def __str__(self) -> str:
        return f"by channels, from layer {self.layers[0].name} to layer {self.layers[-1].name}"

    def check(self, config: Config) -> None:
        written = {layer.writes: layer.output for layer in self.layers[:-1]}
        chain = list(written) == list(self.inner) and all(view.is_whole for view in written.values())
        if not chain or len(written) != len(self.layers) - 1 or not written:
            raise Unfit("other layers use the maps between its own")
        if self.layers[0].function:
            raise Unfit("a function needs whole lines")
        if any(isinstance(layer, Resize) for layer in self.layers):
            raise Unfit("a resize takes turns by rows alone")
        for layer in self.layers[1:]:
            own = [_takes_channels(v, written[v.buffer]) for v in layer.inputs if v.buffer in written]
            if not (own and all(own) and layer.depthwise and layer.output.channels == self._channels):
                raise Unfit("a layer after the first mixes channels")
            if len(layer.inputs) > 1 and not all(view.is_dense for view in layer.inputs):
                raise Unfit("the operands of one layer would differ in layout")

    def least(self, remote: Remote) -> Demand:
        demand = self._costs.computing(self.layers, self._first, lambda b: b not in self.inner and remote(b))
        return demand.with_commands(len(self.layers), self._costs.board)

    def demand(self, remote: Remote, room: int) -> Demand:
        commands = (len(self._slices(remote, room, self._costs.board.config)) - 1) * len(self.layers)
        first = sum(self._costs.moving(view) for view in self.layers[0].inputs if remote(view.buffer))
        demand = self.least(remote).with_commands(commands, self._costs.board)
        return demand.plus(first, first + sum(map(self._costs.moving, self._others)))

    def need(self, remote: Remote, config: Config) -> int:
        return min(config.cols, self._channels) * self._channel_bytes + self._staying(remote)

    def plan(self, site: Site) -> Group:
        free, places = site.workspace, dict[Buffer, Location]()
        slices = self._slices(site.in_dram, len(free), site.board.config)
        loads, (leader,) = staged(self.layers[:1], site.in_dram)
        others = {
            view: View.temporary(view.buffer.name, *view.size, view.channels, view.itemsize)
            for view in self._others
        }
        for load in loads:
            places[load.writes], free = Location(None, free.start, "it stays"), free[load.writes.size :]
        sliced = [*self.inner, *(view.buffer for view in others.values())]
        for buffer in sliced:
            size = buffer.size // self._channels * len(slices[0])
            why = f"{len(slices[0])} of its {self._channels} channels at a time, {size:,} bytes"
            places[buffer], free = Location(None, free.start, why, size), free[size:]
        members = [
            leader,
            *(replace(m, inputs=tuple(others.get(v, v) for v in m.inputs)) for m in self.layers[1:]),
        ]
        site = replace(site.within(members, places), workspace=free)

        def compact(view: View) -> View:
            """A slice of an inner map has that map's place to itself."""
            if view.buffer not in sliced:
                return view
            pixel = self._channels * view.itemsize
            rows, pixels, offset = (
                n // pixel * view.pixel_bytes for n in (view.row_pitch, view.pixel_pitch, view.offset)
            )
            return replace(view, row_pitch=rows, pixel_pitch=pixels, offset=offset)

        turns, whys = list[Turn](), dict[int, tuple[str, ...]]()
        brings = [(load.inputs[0], load.output) for load in loads]
        for channels in slices:
            for member, layer in enumerate(members):
                part = layer.channels(channels.start, channels.stop)
                part = replace(part, inputs=tuple(map(compact, part.inputs)), output=compact(part.output))
                brings += (
                    (source.slice_channels(channels.start, channels.stop), place)
                    for source, place in zip(self.layers[member].inputs, part.inputs, strict=True)
                    if member and source in others
                )
                choice = choose(part, site)
                whys.setdefault(member, choice.why)
                head, *rest = site.turns(choice.cuts, member)
                turns += replace(head, brings=tuple(brings)), *rest
                brings = []
        choices = tuple(
            Choice(layer, tuple(turn.cut for turn in turns if turn.member == member), whys[member])
            for member, layer in enumerate(self.layers)
        )
        why = f"in a cascade {self}, which makes {len(slices[0])} channels a round"
        return Group(choices, tuple(turns), places, why)

    def _staying(self, remote: Remote) -> int:
        return sum(v.height * v.width * v.pixel_bytes for v in self.layers[0].inputs if remote(v.buffer))

    def _slices(self, remote: Remote, room: int, config: Config) -> list[range]:
        if not all(remote(view.buffer) for view in self._others):
            raise Unfit("an operand on chip has another layout than a slice")
        if len(self.layers[0].inputs) > 1 and self._staying(remote):
            raise Unfit("its first layer has several operands, and not all on chip")
        check_room(self, remote, room, config)
        most = max(1, (room - self._staying(remote)) // self._channel_bytes // config.cols)
        groups = pieces(range(0, self._channels, config.cols), most)
        return [range(each.start, min(each.stop, self._channels)) for each in groups]


def _takes_channels(view: View, written: View) -> bool:
    """Whether `view` has whole pixels of `written`."""
    same = (view.channels, view.itemsize) == (written.channels, written.itemsize)
    return same and not any(n % written.pixel_bytes for n in (view.offset, view.row_pitch, view.pixel_pitch))
