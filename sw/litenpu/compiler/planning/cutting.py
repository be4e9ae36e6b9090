"""Tries each form of a layer with each way to feed it, and keeps the cheapest."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from litenpu.compiler.layers import Layer, Y
from litenpu.compiler.plan import Choice, Cut, Feed, Unfit
from litenpu.compiler.planning.forms import Form, forms
from litenpu.compiler.planning.pricing import TooManyCommands, price
from litenpu.compiler.planning.sizing import Site, in_fewest_passes, size_cut, tile_by_tile
from litenpu.compiler.planning.split_sums import can_split, split_sums
from litenpu.compiler.planning.steps import Mode, choose_steps, group_width

FEW_ROWS = 4

OVERLAP = 1.25
"""How much longer the parts of a form may take one by one than when each loads behind the last."""


class Option(NamedTuple):
    """`cycles` is there once it is known."""

    cuts: tuple[Cut, ...]
    cycles: float | None = None


Candidate = tuple[str, Callable[[float], Option]]
"""A name, and what makes the cuts, given the cycles that they have to beat."""


def choose(layer: Layer, site: Site) -> Choice:
    """The cheapest cuts for `layer`. Raises Unfit if there are none."""
    on_chip = not any(map(site.remote, layer.inputs))
    every = list(forms(layer, site.board.config, on_chip, keep_rows=site.band is not None))
    candidates: list[Candidate] = [(form.name, partial(_cut_form, form, site)) for form in every]
    splits: list[Candidate] = []
    if can_split(layer) and site.band is None:
        splits.append(("with its sums split", lambda bound: Option(split_sums(layer, site, bound))))
    if site.shares_weights:
        with suppress(Unfit):
            (cuts, _), why = _cheapest(candidates, site)
            return Choice(layer, cuts, tuple(why))
    (cuts, _), why = _cheapest([*candidates, *splits], site)
    return Choice(layer, cuts, tuple(why))


def _cheapest(
    candidates: Iterable[Candidate], site: Site, bound: float = math.inf
) -> tuple[Option, list[str]]:
    """The best cuts below `bound`, if any, and a line on each candidate, the winner first."""
    winner, best, causes = "", Option((), math.inf), []
    outcomes = {}
    for name, make in candidates:
        try:
            cuts, cycles = make(bound)
            cycles = cycles or price(cuts, site, bound)
        except Unfit as unfit:
            causes.append(unfit)
            outcomes[name] = str(unfit)
            continue
        outcomes[name] = f"price {cycles:,.0f}" if cycles < math.inf else f"price over {bound:,.0f}"
        if cycles < bound:
            winner, best, bound = name, Option(cuts, cycles), cycles
    if len(causes) == len(outcomes):
        raise max(causes, key=lambda cause: isinstance(cause, TooManyCommands))
    chosen = f"chosen: {winner} ({outcomes.pop(winner, None)})"
    return best, [chosen, *(f"rejected: {name} ({outcome})" for name, outcome in outcomes.items())]


def _cut_form(form: Form, site: Site, bound: float) -> Option:
    options, left = [], bound * (OVERLAP if len(form.parts) > 1 else 1)
    for part in form.parts:
        layer = replace(part, inputs=tuple(view.tidy() for view in part.inputs))
        try:
            option, why = _cheapest(_feeds(layer, form.mode, site), site, left)
        except Unfit:
            if len(halves := _slices(layer, form.mode, 2, site)) > 1:
                option, why = _cut_form(form._replace(parts=halves), site, left), []
            elif form.widened and can_split(layer) and site.band is None:
                option, why = Option(split_sums(layer, site, left)), []
            else:
                raise
        if not option.cuts:
            return option
        (first, *rest), left = option.cuts, left - (option.cycles or 0)
        options.append(
            Option((replace(first, why=(*first.why, *why * (len(why) > 1))), *rest), option.cycles)
        )
    return options[0] if len(options) == 1 else Option(tuple(cut for each in options for cut in each.cuts))


def _feeds(layer: Layer, mode: Mode, site: Site) -> Iterator[Candidate]:
    config, made = site.board.config, list[tuple[Cut, ...]]()

    def cut(parts: list[Layer], feed: Feed, _: float, packed: bool = False, across: bool = False) -> Option:
        pitches = (next((v.pixel_bytes if packed else v.pixel_pitch for v in p.streams), 0) for p in parts)
        steps = (choose_steps(p, mode, pitch, config) for p, pitch in zip(parts, pitches, strict=True))
        made.append(tuple(size_cut(p, own, feed, site, across) for p, own in zip(parts, steps, strict=True)))
        return Option(made[-1])

    streams, alone = layer.streams, len(layer.inputs) == len(layer.streams) == 1
    plain = Feed.TILES if any(map(site.remote, layer.inputs)) else Feed.IN_PLACE
    if layer.images > 1 and alone and site.band is None and layer.pool.size[Y] == 1:
        yield f"{plain.value}, several images at a time", partial(cut, [layer], plain, across=True)
    rings = plain is Feed.TILES and alone and site.band is None and not layer.function
    if rings:
        yield Feed.RING.value, partial(cut, [layer], Feed.RING)
    # Tiles load beside the command before, which matters where each ring would have only a few rows.
    if not rings or layer.images > 1 or (layer.output.height <= FEW_ROWS and layer.output.size != (1, 1)):
        yield plain.value, partial(cut, [layer], plain)
    rereading = [each for (each,) in made if len(each.passes) > 1 and not each.kept]
    if rereading and site.band is None and layer.pool.size[Y] == 1:
        for each in rereading:
            if len((larger := in_fewest_passes(each, config)).passes) < len(each.passes):
                yield f"{each.feed.value}, in {len(larger.passes)} passes", partial(_made, larger)
        yield "fetched once, in tiles", lambda _: Option((tile_by_tile(rereading[0], site),))
    if streams and all(map(site.remote, streams)):
        # Slices of channels have narrower rows, which need no strips, and need no second pass.
        slices = _slices(layer, mode, math.ceil(_overshoot(layer, site)), site)
        if len(slices) > 1 or streams[0].pixel_pitch > streams[0].pixel_bytes:
            yield "fetched a few channels at a time", partial(cut, slices, Feed.TILES, packed=True)
        # A command goes through the pixels for each group, so writes to far pixels would each open a page.
        count = math.ceil(4 * sum(view.pixel_bytes for view in streams) / len(site.workspace))
        if count > 1 and layer.kind == "elementwise" and layer.output.width > 1 and site.band is None:
            sliced = partial(cut, _slices(layer, mode, count, site), Feed.TILES, packed=True)
            yield "fetched a column at a time", lambda bound: _in_columns(sliced(bound))


def _in_columns(option: Option) -> Option:
    return Option(tuple(replace(cut, tile=(cut.tile[Y], 1), kept=False) for cut in option.cuts))


def _made(cut: Cut, _: float) -> Option:
    return Option((cut,))


def _slices(layer: Layer, mode: Mode, count: int, site: Site) -> list[Layer]:
    """About `count` slices of whole groups, if each then reads only some of the input's channels."""
    width, channels = group_width(layer, mode, site.board.config), layer.output.channels
    size = math.ceil(channels / width / count) * width
    if size >= channels or (layer.origins is not None and not layer.origins[size]):
        return [layer]
    return [layer.channels(at, min(at + size, channels)) for at in range(0, channels, size)]


def _overshoot(layer: Layer, site: Site) -> float:
    """By what factor a few whole rows, the weights or the constants exceed half of their memory."""
    config, weights, channels = site.board.config, layer.weights, layer.output.channels
    rows = sum(min(view.height, layer.reach(Y, 4)) * view.width * view.pixel_bytes for view in layer.streams)
    scales = len(layer.scale.bias) if weights is None else channels
    words = 0 if weights is None else math.ceil(channels / config.cols) * weights[0].size
    constants = config.constant_entries * config.lanes
    return 2 * max(rows / len(site.workspace), scales / constants, words / config.weight_words)
