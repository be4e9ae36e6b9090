"""From an integer graph to an image for one core, through four forms: graph, layers, plan and commands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from litenpu.compiler import describe
from litenpu.compiler.assemble import as_group, assemble
from litenpu.compiler.emission import Code, emit
from litenpu.compiler.layers import Network
from litenpu.compiler.lowering import lower
from litenpu.compiler.passes import settle_shapes
from litenpu.compiler.plan import Plan
from litenpu.compiler.planning import check_size, make_plan
from litenpu.compiler.planning.weights import weight_count
from litenpu.files import about
from litenpu.formats.boards import Board
from litenpu.graph import Graph
from litenpu.image import Image

__all__ = ["Compilation", "compile_forms", "compile_graph", "compile_together", "retarget"]


@dataclass(frozen=True)
class Compilation:
    """Each form prints as text. The graph is the image's."""

    network: Network
    plan: Plan
    code: Code
    image: Image


def compile_forms(
    graph: Graph, board: Board, *, fuse: bool = True, spare_rows: int | None = None
) -> Compilation:
    """Compile `graph` for `board`'s core.

    Without `fuse`, every intermediate result is left in DRAM. `spare_rows` sets how many rows a ring that
    DRAM fills has beyond the kernel's height, which the compiler otherwise chooses.
    """
    network = lower(graph, board.config, fuse=fuse)
    return compile_network(network, settle_shapes(graph), board, fuse=fuse, spare_rows=spare_rows)


def compile_network(
    network: Network, graph: Graph, board: Board, *, fuse: bool = True, spare_rows: int | None = None
) -> Compilation:
    """All that follows the lowering of `graph` to `network`."""
    plan = make_plan(network, board, fuse=fuse, spare_rows=spare_rows)
    return _compilation(network, graph, plan, emit([plan])[0], fuse)


def compile_together(models: Sequence[tuple[Path, Graph]], board: Board) -> list[Compilation]:
    """Compile models so that they share the on-chip memories, and each stays warm while the others run."""
    networks, plans, compiled = [], [], []
    for path, graph in models:
        with about(path):
            networks.append(lower(graph, board.config))
    weights = [weight_count(network.layers) for network in networks]
    for (path, _), network, own in zip(models, networks, weights, strict=True):
        with about(path):
            plans.append(make_plan(network, board, beside=sum(weights) - own))
    for (path, graph), network, plan, code in zip(models, networks, plans, emit(plans), strict=True):
        with about(path):
            compiled.append(_compilation(network, settle_shapes(graph), plan, code, fuse=True))
    marked = zip(compiled, as_group([each.image.device for each in compiled]), strict=True)
    return [replace(each, image=replace(each.image, device=device)) for each, device in marked]


def _compilation(network: Network, graph: Graph, plan: Plan, code: Code, fuse: bool) -> Compilation:
    board = plan.board
    bindings = network.inputs, network.outputs, () if fuse else network.tensors
    inputs, outputs, tensors = (tuple(describe.ports(each, plan)) for each in bindings)
    device = assemble(plan, code, inputs, outputs, network.states)
    check_size(len(device) + sum(plan.sizes.values()), board)
    layers, allocations = tuple(describe.layers(plan, code)), tuple(describe.allocations(plan, code))
    order = tuple(describe.order(code))
    image = Image(board.config, device, inputs, outputs, layers, graph, tensors, allocations, order=order)
    return Compilation(network, plan, code, replace(image, head=network.head, tail=network.tail))


def compile_graph(graph: Graph, board: Board, *, fuse: bool = True, spare_rows: int | None = None) -> Image:
    return compile_forms(graph, board, fuse=fuse, spare_rows=spare_rows).image


def retarget(image: Image, board: Board) -> Image:
    """`image` if `board` can run it as it is, or else the same model compiled again."""
    if image.suits(board.config):
        return image
    return compile_graph(image.graph, board)
