"""Tries each form of a layer with each way to feed it, and keeps the cheapest."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from litenpu.compiler.layers import Layer, Y
from litenpu.compiler.plan import Choice, Cut, Feed, Unfit
from litenpu.compiler.planning.forms import Form, forms
from litenpu.compiler.planning.pricing import price
from litenpu.compiler.planning.sizing import Site, size_cut
from litenpu.compiler.planning.split_sums import split_sums
from litenpu.compiler.planning.steps import Mode, choose_steps, group_width


class Option(NamedTuple):
    """`cycles` is there once it is known."""

    cuts: tuple[Cut, ...]
    cycles: float | None = None


Candidate = tuple[str, Callable[[], Option]]


def choose(layer: Layer, site: Site) -> Choice:
    """The cheapest cuts for `layer`. Raises Unfit if there are none."""
    on_chip = not any(map(site.remote, layer.inputs))
    every = list(forms(layer, site.board.config, on_chip, keep_rows=site.band is not None))
    try:
        cuts, _, why = _cheapest([(form.name, partial(_cut_form, form, site)) for form in every], site)
    except Unfit as unfit:
        last_resort = f"{every[0].name}, with its sums split, because {unfit}"
        cuts, _, why = _cheapest([(last_resort, partial(_cut_form, every[0], site, split=True))], site)
    return Choice(layer, cuts, tuple(why))


def _cheapest(candidates: Iterable[Candidate], site: Site) -> tuple[tuple[Cut, ...], float, list[str]]:
    """The best cuts, their cycles, and a line on each candidate, the winner first."""
    best, bound, causes = ("", tuple[Cut, ...]()), math.inf, []
    outcomes = {}
    for name, make in candidates:
        try:
            cuts, cycles = make()
            cycles = cycles or price(cuts, site, bound)
        except Unfit as unfit:
            causes.append(unfit)
            outcomes[name] = str(unfit)
            continue
        outcomes[name] = f"price {cycles:,.0f}" if cycles < math.inf else f"price over {bound:,.0f}"
        if cycles < bound:
            best, bound = (name, cuts), cycles
    if not best[1]:
        raise causes[0]
    winner = f"chosen: {best[0]} ({outcomes.pop(best[0])})"
    return best[1], bound, [winner, *(f"rejected: {name} ({outcome})" for name, outcome in outcomes.items())]


def _cut_form(form: Form, site: Site, split: bool = False) -> Option:
    """With `split`, sums that fit in no other way are split over several commands."""
    options = []
    for part in form.parts:
        layer = replace(part, inputs=tuple(view.tidy() for view in part.inputs))
        try:
            (first, *rest), cycles, why = _cheapest(_feeds(layer, form.mode, site), site)
            options.append(Option((replace(first, why=(*first.why, *why * (len(why) > 1))), *rest), cycles))
        except Unfit:
            if len(halves := _slices(layer, form.mode, 2, site)) > 1:
                options.append(_cut_form(form._replace(parts=halves), site, split))
            elif split and not layer.pool_mode:
                options.append(Option(tuple(split_sums(layer, site))))
            else:
                raise
    return options[0] if len(options) == 1 else Option(tuple(cut for each in options for cut in each.cuts))


def _feeds(layer: Layer, mode: Mode, site: Site) -> Iterator[Candidate]:
    def cut(parts: list[Layer], feed: Feed, packed: bool = False) -> Option:
        pitches = (next((v.pixel_bytes if packed else v.pixel_pitch for v in p.streams), 0) for p in parts)
        steps = (
            choose_steps(p, mode, pitch, site.board.config) for p, pitch in zip(parts, pitches, strict=True)
        )
        return Option(tuple(size_cut(p, own, feed, site) for p, own in zip(parts, steps, strict=True)))

    streams, alone = layer.streams, len(layer.inputs) == len(layer.streams) == 1
    if not any(map(site.remote, layer.inputs)):
        feed = Feed.IN_PLACE
    else:
        feed = Feed.RING if alone and site.band is None and not layer.function else Feed.TILES
    yield feed.value, partial(cut, [layer], feed)
    if streams and all(map(site.remote, streams)):
        # Slices of channels have narrower rows, which need no strips, and need no second pass.
        slices = _slices(layer, mode, math.ceil(_overshoot(layer, site)), site)
        if len(slices) > 1 or streams[0].pixel_pitch > streams[0].pixel_bytes:
            yield "fetched a few channels at a time", partial(cut, slices, Feed.TILES, packed=True)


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
