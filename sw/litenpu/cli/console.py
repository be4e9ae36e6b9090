"""Results go to standard output, progress and notes to standard error. Users' text stays text."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import click
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

T = TypeVar("T")

LOG_PROGRESS_SECONDS = 10

log = logging.getLogger("litenpu")


def plain(text: object) -> str:
    """`text` with every control character spelt out, so that it cannot steer the terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def console(*, stderr: bool = False) -> Console:
    """A console that takes no markup, and wraps lines only on a terminal."""
    width = None if Console(stderr=stderr).is_terminal else 1000
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: int = 0, stderr: bool = False
) -> None:
    """Print a table whose last `numbers` columns are aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, header in enumerate(headers):
        is_number = index >= len(headers) - numbers
        table.add_column(header, justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    console(stderr=stderr).print(table)


def print_json(value: dict[str, Any]) -> None:
    click.echo(json.dumps(value))


def progress(items: Sequence[T], description: str) -> Iterator[T]:
    """Go through `items` with a bar on a terminal, or else with a line now and then."""
    errors = console(stderr=True)
    if errors.is_terminal:
        yield from track(items, description, console=errors, transient=True)
        return
    last = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - last > LOG_PROGRESS_SECONDS:
            last = time.monotonic()
            log.info("%s: %d of %d", description, done, len(items))
        yield item


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        text = ("Warning: " if is_warning else "") + plain(record.getMessage())
        console(stderr=True).print(text, style="yellow" if is_warning else "dim", soft_wrap=True)


@contextmanager
def show_log() -> Iterator[None]:
    """Show what the library logs on standard error."""
    handler, level, propagate = _Notes(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Importing LiteX gives the root logger a handler of its own.
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate
