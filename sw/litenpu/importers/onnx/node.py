"""One ONNX node with its operands at hand, and the table of functions that convert nodes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from litenpu.errors import InputError
from litenpu.graph import Quantisation
from litenpu.importers.onnx.builder import Builder, Operand
from litenpu.importers.onnx.values import Value


@dataclass(frozen=True)
class Node:
    kind: str
    opset: int
    operands: tuple[Operand | None, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    weight_scales: Quantisation | None = None
    """The scales of the second operand, if it is a constant that DequantizeLinear made."""

    def refuse(self, cause: str, remedy: str) -> InputError:
        return InputError(f"The {self.kind} that makes {self.outputs[0]!r} {cause}; {remedy}.")

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def operand(self, position: int) -> Operand:
        operand = self.operands[position]
        if operand is None:
            raise ValueError(f"it lacks operand {position}")
        return operand

    def value(self, position: int = 0) -> Value:
        operand = self.operand(position)
        if not isinstance(operand, Value):
            raise self.refuse(f"has a constant as operand {position}", "export with constant folding")
        return operand

    def constant(self, position: int) -> NDArray[Any]:
        operand = self.operand(position)
        if isinstance(operand, Value):
            raise self.refuse(
                f"needs a constant as operand {position}", "compute that part outside the model"
            )
        return operand

    def setting(self, position: int, name: str = "", default: Any = None) -> Any:
        """An optional constant operand, or the attribute that older opsets have in its place."""
        if position < len(self.operands) and self.operands[position] is not None:
            return self.constant(position)
        return self.get(name, default)

    def integers(self, position: int, name: str = "", default: Sequence[int] = ()) -> list[int]:
        return [int(number) for number in np.ravel(self.setting(position, name, default))]


Converter = Callable[[Node, Builder], Operand | list[Value]]

CONVERTERS: dict[str, Converter] = {}


def converts(*kinds: str) -> Callable[[Converter], Converter]:
    def register(converter: Converter) -> Converter:
        CONVERTERS.update(dict.fromkeys(kinds, converter))
        return converter

    return register
