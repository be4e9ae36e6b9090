"""What an importer raises when it has read a whole model and some of its nodes cannot run."""

from collections.abc import Sequence
from dataclasses import dataclass

from litenpu.errors import InputError
from litenpu.graph import Graph


@dataclass(frozen=True)
class RefusedNode:
    """`name` is that of its first output. `reason` has the cause, as a predicate, and the remedy."""

    kind: str
    name: str
    reason: str


class RefusedNodes(InputError):
    """`rest` is what could be imported, if anything, with the refused nodes' results as further inputs."""

    def __init__(self, nodes: Sequence[RefusedNode], rest: Graph | None) -> None:
        first, *others = nodes
        kinds = ", ".join(dict.fromkeys(node.kind for node in others))
        more = f" `litenpu check` lists {len(others)} more that cannot run ({kinds})." if others else ""
        super().__init__(f"The {first.kind} that makes {first.name!r} {first.reason}.{more}")
        self.nodes, self.rest = tuple(nodes), rest
