"""Limits as values. One `Rule` gives the check, the message and the line in the operator table."""

from collections.abc import Callable
from dataclasses import dataclass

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
    """An operator breaks `rule`. `fault` says how, if there is more to say than the rule does."""

    def __init__(self, rule: Rule, fault: str = "") -> None:
        super().__init__(f"{rule.demand}, but {fault}; {rule.remedy}" if fault else str(rule))
        self.fault = fault or rule.demand


WELL_FORMED = Rule(
    "its operands, their shapes and its options must agree with each other",
    "convert the model again, with a fixed input shape",
)


class Malformed(Refusal):
    """An operator contradicts itself, in the way that `fault` says."""

    def __init__(self, fault: str) -> None:
        super().__init__(WELL_FORMED, fault)


def expect(condition: object, fault: str) -> None:
    if not condition:
        raise Malformed(fault)


def axis_of(value: int, rank: int) -> int:
    """An axis that may count from the end."""
    expect(-rank <= value < rank, f"there is no axis {value} among {rank}")
    return value % rank
