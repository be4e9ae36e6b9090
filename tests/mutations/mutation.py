from dataclasses import dataclass


@dataclass(frozen=True)
class Mutation:
    """A fault planted by replacing `old`, which stands once in `path`, with `new`. `test` must then fail."""

    name: str
    path: str
    old: str
    new: str
    test: str
