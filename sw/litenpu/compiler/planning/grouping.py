"""A lone layer as a group of one. `cascades` has the groups of several."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from litenpu.compiler.layers import Buffer, CpuKernel, Layer, Y
from litenpu.compiler.layers.product import Product
from litenpu.compiler.layers.resize import Resize
from litenpu.compiler.plan import Choice, Group, Unfit
from litenpu.compiler.planning.cutting import choose
from litenpu.compiler.planning.gathering import gathered, is_ragged
from litenpu.compiler.planning.products import digit_room, plan_product
from litenpu.compiler.planning.resizing import is_direct, plan_resize
from litenpu.compiler.planning.sizing import Site
from litenpu.formats.config import Config

SMALLEST_WORKSPACE = 4096

Remote = Callable[[Buffer], bool]
"""Whether a buffer lies in DRAM."""


class Grouping(Protocol):
    """Layers that are to run together."""

    @property
    def layers(self) -> Sequence[Layer | CpuKernel]: ...

    @property
    def inner(self) -> Sequence[Buffer]:
        """The buffers that no other layers use, and that it finds a place for itself."""

    def need(self, remote: Remote, config: Config) -> int:
        """The map memory that placement has to leave free for them."""

    def plan(self, site: Site) -> Group: ...


def check_room(grouping: Grouping, remote: Remote, room: int, config: Config) -> None:
    if (need := grouping.need(remote, config)) > room:
        raise Unfit(f"it needs {need:,} bytes of the map memory, and {max(room, 0):,} are free")


@dataclass(frozen=True)
class Alone:
    layer: Layer | CpuKernel

    @property
    def layers(self) -> Sequence[Layer | CpuKernel]:
        return [self.layer]

    @property
    def inner(self) -> Sequence[Buffer]:
        return ()

    def need(self, remote: Remote, config: Config) -> int:
        """Room for a few rows of each input that comes from DRAM."""
        if isinstance(self.layer, CpuKernel):
            return 0
        if isinstance(self.layer, Resize) and not is_direct(self.layer):
            return min(SMALLEST_WORKSPACE + 4 * self.layer.output.extent, config.map_bytes // 2)
        rows = self.layer.reach(Y, 2) + 1
        needs = (min(view.extent, rows * view.row_bytes) for view in self.layer.inputs if remote(view.buffer))
        own = digit_room(self.layer, config) if isinstance(self.layer, Product) else 0
        return min(own + sum(max(SMALLEST_WORKSPACE, need) for need in needs), config.map_bytes // 2)

    def plan(self, site: Site) -> Group:
        if isinstance(self.layer, CpuKernel):
            return Group((Choice(self.layer),))
        if isinstance(self.layer, Resize):
            return plan_resize(self.layer, site)
        if isinstance(self.layer, Product):
            return plan_product(self.layer, site)
        choice = choose(self.layer, site)
        if is_ragged(self.layer, site):
            with suppress(Unfit):
                return gathered(choice, self.layer, site)
        return Group((choice,), site.turns(choice.cuts))
