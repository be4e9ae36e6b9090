"""The graph that every importer produces. Operators have TFLite's names, operands and semantics."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Quantisation:
    """real = scale * (value - zero_point), with one pair for the tensor or one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]

    @property
    def zero_point(self) -> int:
        return self.zero_points[0]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value, compared by identity. A constant has `data`."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    quantisation: Quantisation | None = None
    data: NDArray[Any] | None = None


@dataclass(frozen=True, eq=False)
class Operator:
    """`kind` is TFLite's name, such as "CONV_2D". An optional operand that is left out is None.

    `options` has the fields of TFLite's options table under their schema names (`stride_w`,
    `fused_activation_function`), with enumerations as strings ("SAME", "RELU6"). `padding` may also be
    explicit: ((top, bottom), (left, right)).
    """

    kind: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Graph:
    """Operators are in an order in which they can run."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
