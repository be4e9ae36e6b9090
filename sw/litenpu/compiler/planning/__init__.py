"""From layers to a plan: fit them to the core, group them, place their maps, and cut each one."""

from litenpu.compiler.layers import Network
from litenpu.compiler.plan import Group, Plan, Unfit
from litenpu.compiler.planning.cascades import with_cascades
from litenpu.compiler.planning.cascades.dividing import divided
from litenpu.compiler.planning.cascades.search import Outline
from litenpu.compiler.planning.fitting import fit_layers
from litenpu.compiler.planning.grouping import Alone, Grouping, check_room
from litenpu.compiler.planning.placement import Placement
from litenpu.compiler.planning.pricing import check_count, computes
from litenpu.compiler.planning.reorder import reorder
from litenpu.compiler.planning.sequences import in_rows
from litenpu.compiler.planning.sizing import Site
from litenpu.compiler.planning.states import overtaken, updated_late
from litenpu.compiler.planning.tables import without_straight_tables
from litenpu.compiler.planning.weights import by_weights, in_planes, weight_count
from litenpu.errors import InputError
from litenpu.formats.boards import Board
from litenpu.formats.commands import ADDRESS_BITS

CROWDED_SHARE = 0.6
"""Weights that fill more of their memory than this may, once padded to whole words, not all stay in it."""


def make_plan(
    network: Network, board: Board, *, fuse: bool = True, spare_rows: int | None = None, beside: int = 0
) -> Plan:
    """`beside` counts the weights of other models, which want the same memory."""
    layers = fit_layers(network, board.config, fuse)
    if fuse:
        outputs = {binding.buffer for binding in network.outputs} | {state.after for state in network.states}
        reorder(layers, outputs, board.config.cols)
        layers = in_rows(layers, board.config)
        layers = divided(layers, outputs, board.config)
        layers = without_straight_tables(layers, board.config)
    layers = updated_late(layers, network.states)
    weights = weight_count(layers)
    layers = in_planes(layers, board.config)
    sharing = {layer for _, users in by_weights(layers) if len(users) > 1 for layer in users}
    crowded = weights + beside > CROWDED_SHARE * board.config.weight_bytes
    known: dict[object, Group] = {}

    def plan_with(outline: Outline | None) -> Plan:
        """Without an outline every layer runs alone, and every map that fits stays on chip."""
        cascades, on_chip = outline or ({}, None)
        groupings: dict[int, Grouping] = {}
        first = 0
        while first < len(layers):
            groupings[first] = cascades.get(first) or Alone(layers[first])
            first += len(groupings[first].layers)
        placement = Placement(network, list(groupings.values()), board.config, not fuse, on_chip)
        check_size(weights + sum(placement.sizes.values()), board)
        groups, locations, commands = [], placement.locations, 0
        for index, (first, grouping) in enumerate(groupings.items()):
            workspace, shares = placement.workspace(index), not sharing.isdisjoint(grouping.layers)
            site = Site(board, locations, workspace, crowded, spare_rows, shares_weights=shares)
            places = (locations.get(b) for layer in grouping.layers for b in (*layer.reads, layer.writes))
            key = grouping, site.workspace, *(place and place.region for place in places)
            try:
                if overtaken(grouping.layers, network.states, in_order=False):
                    raise Unfit("it would write a state that it still reads")
                check_room(grouping, site.in_dram, len(site.workspace), board.config)
                group = known[key] = known.get(key) or grouping.plan(site)
                commands += computes(cut for choice in group.choices for cut in choice.cuts)
                check_count(commands)
            except Unfit as unfit:
                unfit.layer = first
                raise
            groups.append(group)
            locations |= group.locations
        return Plan(board, tuple(groups), locations, placement.sizes)

    try:
        alone = plan_with(None)
    except Unfit as unfit:
        raise InputError(
            f"At layer {layers[unfit.layer].name!r} the model does not fit this core, because {unfit}; "
            "choose a board with larger memories, or make the model smaller."
        ) from None
    return with_cascades(alone, plan_with) if fuse else alone


def check_size(needed: int, board: Board) -> None:
    if needed > (limit := min(board.dram_bytes, 1 << ADDRESS_BITS)):
        raise InputError(
            f"The model needs {needed / 2**20:.0f} MiB of DRAM and can have {limit >> 20} MiB on "
            f"{board.name}; choose a board with more, or make the model smaller."
        )
