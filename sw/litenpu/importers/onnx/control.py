"""If and Loop, whose course must follow from constants. A branch is taken, and a loop unrolled, on import."""

from collections.abc import Callable, Sequence

import numpy as np

from litenpu.compiler.rules import expect
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.movement import join
from litenpu.importers.onnx.node import Node, Unfit
from litenpu.importers.onnx.values import Value

Call = Callable[[str, Sequence[Operand]], list[Operand]]
"""Converts the graph in the attribute of this name, with these inputs, and gives its outputs."""

MAX_ROUNDS = 1000


def _settled(operand: Operand) -> int:
    if isinstance(operand, Value):
        raise Unfit("takes a course that depends on an input", "compute both ways, and choose with Where")
    expect(operand.size == 1 and operand.dtype.kind in "ib", "its condition or count is not one number")
    return int(operand.item())


def branch(node: Node, builder: Builder, call: Call) -> list[Operand]:
    node.ignore("then_branch", "else_branch")
    return call("then_branch" if _settled(node.operand(0)) else "else_branch", [])


def loop(node: Node, builder: Builder, call: Call) -> list[Operand]:
    node.ignore("body")
    most = _settled(node.operand(0)) if node.has(0) else MAX_ROUNDS + 1
    goes_on = node.operand(1) if node.has(1) else np.array(True)
    carried = [node.operand(position) for position in range(2, len(node.operands))]
    rounds: list[list[Operand]] = []
    while len(rounds) < most and (not node.has(1) or _settled(goes_on)):
        if len(rounds) == MAX_ROUNDS:
            raise Unfit(f"goes round more than {MAX_ROUNDS:,} times", "use a shorter sequence")
        results = call("body", [np.array(len(rounds), np.int64), goes_on, *carried])
        expect(len(results) > len(carried), "its body has too few outputs")
        goes_on, *carried = results[: 1 + len(carried)]
        rounds.append(results[1 + len(carried) :])
    return [*carried, *(_stacked(builder, parts) for parts in zip(*rounds, strict=True))]


def _stacked(builder: Builder, parts: Sequence[Operand]) -> Operand:
    expect(len({part.shape for part in parts}) == 1, "its results differ in shape from round to round")
    constants = [part for part in parts if not isinstance(part, Value)]
    if len(constants) == len(parts):
        return np.stack(constants)
    return join(builder, [part.reshape((1, *part.shape)) for part in parts], 0)


CONTROLS = {"If": branch, "Loop": loop}
