"""Limits as values. One `Rule` gives the check, the message and the line in the operator table."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from litenpu.graph import Operator


@dataclass(frozen=True)
class Rule:
    """`holds` is checked before an operator is lowered. A limit that shows only then uses `require`."""

    demand: str
    remedy: str
    holds: Callable[[Operator], bool] = lambda _: True

    def require(self, condition: object) -> None:
        if not condition:
            raise Refusal(self)

    def __str__(self) -> str:
        return f"{self.demand}; {self.remedy}"


class Refusal(Exception):
    """An operator breaks the rule that this carries."""


WELL_FORMED = Rule(
    "its operands, their shapes and its options must agree with each other",
    "convert the model again, with a fixed input shape",
)


@contextmanager
def well_formed() -> Iterator[None]:
    """Operands and options come from a file: one that is missing or out of range breaks `WELL_FORMED`."""
    try:
        with np.errstate(all="raise", under="ignore"):
            yield
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise Refusal(WELL_FORMED) from error
