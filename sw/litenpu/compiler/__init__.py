"""From an integer graph to an image for one core, through four forms: graph, layers, plan and commands."""

from dataclasses import dataclass, replace

from litenpu.compiler import describe
from litenpu.compiler.assemble import assemble
from litenpu.compiler.emission import Code, emit
from litenpu.compiler.layers import Network
from litenpu.compiler.lowering import lower
from litenpu.compiler.passes import settle_shapes
from litenpu.compiler.plan import Plan
from litenpu.compiler.planning import check_size, make_plan
from litenpu.formats.boards import Board
from litenpu.graph import Graph
from litenpu.image import Image

__all__ = ["Compilation", "compile_forms", "compile_graph", "retarget"]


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
    code = emit(plan)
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
