"""From an integer graph to an image for one core."""

from litenpu.compiler.lowering import lower
from litenpu.compiler.passes import settle_shapes
from litenpu.compiler.schedule.build import compile_network
from litenpu.formats.boards import Board
from litenpu.graph import Graph
from litenpu.image import Image

__all__ = ["compile_graph", "retarget"]


def compile_graph(graph: Graph, board: Board, *, fuse: bool = True, spare_rows: int | None = None) -> Image:
    """Compile `graph` for `board`'s core.

    Without `fuse`, every intermediate result is left in DRAM. `spare_rows` sets how many rows a line buffer
    has beyond the kernel's height, which the compiler otherwise chooses.
    """
    network = lower(graph, fuse=fuse)
    return compile_network(network, settle_shapes(graph), board, fuse=fuse, spare_rows=spare_rows)


def retarget(image: Image, board: Board) -> Image:
    """`image` if `board` can run it as it is, or else the same model compiled again."""
    if image.suits(board.config):
        return image
    return compile_graph(image.graph, board)
