"""One ONNX node with its operands at hand, and the table of functions that convert nodes.

A node notes what its converter reads. Whatever is left unread is refused, so a converter cannot overlook
anything: it must use each attribute and operand, or say with `ignore` that it has no effect.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from onnx import defs, helper

from litenpu.compiler.rules import Malformed
from litenpu.graph import Quantisation
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.values import Value

Choice = TypeVar("Choice", str, int)

SEE_DOCS = "see docs/onnx.md for the forms that run"


class Unfit(Exception):
    """A node cannot run. `cause` goes on from the node's name, as in "is dilated"."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")


@dataclass(frozen=True)
class Node:
    kind: str
    opset: int
    operands: tuple[Operand | None, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    feeds: tuple[frozenset[str], ...]
    """For each output, the kinds of node that it reaches, at once or through views and sums."""
    weight_scales: Quantisation | None = None
    """The scales of the second operand, if it is a constant that DequantizeLinear made."""
    _read: set[str | int] = field(default_factory=set)
    """Attributes by name, and operands by position."""

    @property
    def schema(self) -> defs.OpSchema:
        return defs.get_schema(self.kind, self.opset)

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute of numbers. A word counts as read only through `choice`."""
        value = self.attributes.get(name, default)
        if not isinstance(value, str):
            self._read.add(name)
        return value

    def choice(self, name: str, known: Collection[Choice], default: Choice) -> Choice:
        """An attribute that must have one of the `known` values."""
        self._read.add(name)
        value: Choice = self.attributes.get(name, default)
        if value not in known:
            raise Unfit(
                f"has {name} {value!r}, which LiteNPU cannot run",
                f"use {' or '.join(repr(each) for each in known)}",
            )
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.choice(name, (0, 1), int(default)))

    def ignore(self, *unused: str | int) -> None:
        """Say that these attributes, and the operands at these positions, have no effect on the result."""
        self._read.update(unused)

    def has(self, position: int) -> bool:
        return position < len(self.operands) and self.operands[position] is not None

    def operand(self, position: int) -> Operand:
        self._read.add(position)
        operand = self.operands[position] if self.has(position) else None
        if operand is None:
            raise Malformed(f"it lacks operand {position}")
        return operand

    def all_operands(self) -> list[Operand]:
        return [self.operand(position) for position in range(len(self.operands))]

    def value(self, position: int = 0) -> Value:
        operand = self.operand(position)
        if not isinstance(operand, Value):
            raise Unfit(
                f"has a constant as operand {position}, and computed values after it",
                f"make operand {position} the computed one",
            )
        return operand

    def constant(self, position: int) -> NDArray[Any]:
        operand = self.operand(position)
        if isinstance(operand, Value):
            raise Unfit(f"needs a constant as operand {position}", "compute that part outside the model")
        return operand

    def setting(self, position: int, name: str = "", default: Any = None) -> Any:
        """An optional constant operand, or the attribute that older opsets have in its place."""
        return self.constant(position) if self.has(position) else self.get(name, default)

    def integers(self, position: int, name: str = "", default: Sequence[int] = ()) -> list[int]:
        return [int(number) for number in np.ravel(self.setting(position, name, default))]

    def refuse_unread(self, made: int) -> None:
        """Refuse what the converter passed over: it `made` so many outputs."""
        for name, value in self.attributes.items():
            if name not in self._read and not self._is_default(name, value):
                raise Unfit(f"has the attribute {name!r}, which LiteNPU cannot follow", SEE_DOCS)
        for position in range(len(self.operands)):
            if self.has(position) and position not in self._read:
                name = self.schema.inputs[: position + 1][-1].name
                raise Unfit(f"has the input {name!r}, which LiteNPU cannot follow", SEE_DOCS)
        for position in range(made, len(self.outputs)):
            if self.feeds[position]:
                name = self.schema.outputs[: position + 1][-1].name
                raise Unfit(
                    f"has the output {name!r}, which LiteNPU cannot compute",
                    f"leave {self.outputs[position]!r} out of the model",
                )

    def _is_default(self, name: str, value: Any) -> bool:
        """Whether the attribute says no more than leaving it out would."""
        formal = self.schema.attributes.get(name)
        if formal is None or not formal.default_value.type:
            return False
        default = helper.get_attribute_value(formal.default_value)
        return bool(value == (default.decode() if isinstance(default, bytes) else default))


Converter = Callable[[Node, Builder], Operand | list[Operand]]

CONVERTERS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register


def convert(node: Node, builder: Builder) -> list[Operand]:
    result = CONVERTERS[node.kind](node, builder)
    return result if isinstance(result, list) else [result]
