"""What a COMPUTE needs in the weight, constant, segment and table memories, as bytes."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from litenpu.compiler.emission.functions import pack_program
from litenpu.compiler.layers import Function, Layer, View
from litenpu.compiler.layers.layer import Weights
from litenpu.compiler.plan import Cut, Run, Steps, Unfit
from litenpu.formats.commands import CONSTANT, Segment, Target, pack_constant
from litenpu.formats.config import WORD_BYTES, Config


@dataclass(frozen=True)
class Written:
    """Contents that earlier commands have left in DRAM."""

    view: View

    def __len__(self) -> int:
        return self.view.extent


Data = bytes | Written


@dataclass(frozen=True, eq=False)
class Blob:
    """Contents for one memory. The planner asks only for sizes, so the bytes are made on demand."""

    size: int
    make: Callable[[], Data]
    origin: Hashable = None
    """If set, blobs that share it are taken to be equal without making them."""

    @functools.cached_property
    def data(self) -> Data:
        return self.make()


class Packed(NamedTuple):
    """All but the segments for one pass: what each term of a sum needs, and what the last one does."""

    terms: list[dict[Target, Blob]]
    finish: dict[Target, Blob]


def planes_of(weights: Weights) -> list[NDArray[np.int8]]:
    """Signed bytes that add up to `weights`, if all but the first count 256 times. Few need a third."""
    planes = [weights.astype(np.int8, copy=False)]
    if weights.dtype != np.int8:
        rest = weights.astype(np.int32) - planes[0] >> 8
        while rest.any():
            planes.append(rest.clip(-128, 127).astype(np.int8))
            rest -= planes[-1]
    return planes


def plane_count(layer: Layer) -> int:
    return 1 if layer.weights is None else len(planes_of(layer.weights))


def runs_of(steps: Steps, groups: range) -> tuple[tuple[Run, ...], ...]:
    return steps.runs if len(steps.runs) == 1 else steps.runs[groups.start : groups.stop]


def weight_words(steps: Steps, groups: range) -> int:
    """Words that each of these groups takes."""
    lists = runs_of(steps, groups) if steps.picks else ()
    return max((run.weight + run.steps for runs in lists for run in runs), default=0)


def is_uniform(layer: Layer) -> bool:
    """Whether all channels share one constant entry."""
    return layer.weights is None and len(layer.scale.bias) == 1


def pack_pass(cut: Cut, groups: range, config: Config) -> Packed:
    if cut.part.function:
        return Packed([{}], _pack_function(cut.part.function, config))
    terms, scale, width = (cut, *cut.terms), cut.part.scale, cut.steps.width
    channels = np.arange(groups.start * width, min(groups.stop * width, cut.part.output.channels))

    @functools.cache
    def packed() -> tuple[dict[Cut, bytes], NDArray[np.int64]]:
        return _pack_weights(terms, groups, np.broadcast_to(scale.pick(channels).bias, len(channels)), config)

    def weights(index: int) -> dict[Target, Blob]:
        if (words := terms[index].words) is not None:
            data = words if isinstance(words, bytes) else Written(words)
            return {Target.WEIGHTS: Blob(len(data), lambda: data)}
        size = len(groups) * weight_words(terms[index].steps, groups) * config.macs
        origin = id(terms[index].part.weights), groups, size
        return {Target.WEIGHTS: Blob(size, lambda: packed()[0][terms[index]], origin)} if size else {}

    padded = width + -width % config.lanes
    whole, rest = divmod(len(channels), width)
    entries = config.lanes if is_uniform(cut.part) else whole * padded + rest + -rest % config.lanes

    def constants() -> bytes:
        own = scale.pick(channels)
        columns = np.stack(np.broadcast_arrays(packed()[1], own.multiplier, own.shift), axis=1)
        group, column = np.divmod(np.arange(entries), padded)
        rows = columns[np.minimum(group * width + column, len(channels) - 1)].tolist()
        return b"".join(pack_constant(bias, factor, shift, scale.rounding) for bias, factor, shift in rows)

    finish = {Target.CONSTANTS: Blob(entries * CONSTANT.size, constants)}
    if scale.table is not None:
        finish[Target.TABLES] = _table(scale.table.tobytes())
    return Packed([weights(index) for index in range(len(terms))], finish)


def _pack_function(function: Function, config: Config) -> dict[Target, Blob]:
    size = len(function.operations) * config.lanes * CONSTANT.size
    blobs = {Target.CONSTANTS: Blob(size, lambda: pack_program(function, config))}
    if function.table is not None:
        blobs[Target.TABLES] = _table(function.table.astype("<i4").tobytes())
    return blobs


def _table(data: bytes) -> Blob:
    """The table memory takes the low half of each DMA word."""
    return Blob(2 * len(data), lambda: np.frombuffer(data, f"<u{WORD_BYTES // 2}").astype("<u8").tobytes())


def _pack_weights(
    terms: Sequence[Cut], groups: range, bias: NDArray[np.int64], config: Config
) -> tuple[dict[Cut, bytes], NDArray[np.int64]]:
    """Each term's weight words, and the bias with which the array's sums come out as `sum(x * w) + bias`.

    Two rows share a multiplier by Winograd's inner product, so every step also adds w[2j] * w[2j + 1] for
    each pair of rows. That is taken off here. Only `planning.products` has weights that are not known yet.
    """
    packed = {}
    for term in (term for term in terms if term.part.weights is not None):
        layer, steps, width = term.part, term.steps, term.steps.width
        words = np.zeros((len(groups), weight_words(steps, groups), config.cols, config.rows), np.int8)
        uses = np.zeros((*words.shape[:2], 1), np.int64)
        for word, used, group in zip(words, uses, groups, strict=True):
            first, picks = group * width, steps.picks[group]
            assert layer.weights is not None
            own = (
                layer.weights[first:][:width] if steps.depthwise else layer.full_weights(first, first + width)
            )
            flat = np.stack(planes_of(own), axis=1).reshape(len(own), -1)
            picked = flat.take(picks, axis=1, mode="clip") * ((picks >= 0) & (picks < flat.shape[1]))
            for run in runs_of(steps, range(group, group + 1))[0]:
                used[run.weight : run.weight + run.steps] += 256**run.shift
            word[: len(picks), : len(own), : picks.shape[1]] = picked.transpose(1, 0, 2)
        pairs = words[:, :, :width, 0:-1:2].astype(np.int16) * words[:, :, :width, 1::2]
        bias = bias - (uses * pairs.sum(axis=3, dtype=np.int64)).sum(axis=1).ravel()[: len(bias)]
        packed[term] = words.tobytes()
    return packed, bias


@functools.lru_cache(maxsize=1024)
def pack_segments(
    lists: tuple[tuple[Run, ...], ...],
    offsets: tuple[int, ...],
    fixed: frozenset[int],
    row_pitch: int,
    modulus: int,
    config: Config,
) -> tuple[Blob, list[int]]:
    """The segments for inputs at `offsets` from the first, and the steps in each list."""
    flat = [run for runs in lists for run in runs]
    rows, columns, _, weights, *_ = zip(*flat, strict=True)
    if problem := Segment(row=max(rows), column=max(columns), weight=max(weights)).problem(config):
        raise Unfit(f"a segment's {problem}")

    def segment(run: Run) -> Segment:
        return Segment(
            row=run.row,
            row_offset=(run.row * row_pitch + (offsets[run.source] if offsets else 0)) % modulus,
            column=run.column,
            count=run.steps,
            weight=run.weight,
            operand=run.operand,
            shift=run.shift,
            unsigned=run.unsigned,
            fixed=run.source in fixed,
        )

    blob = Blob(len(flat) * Segment.SIZE, lambda: b"".join(segment(run).pack(config) for run in flat))
    return blob, [sum(run.steps for run in runs) for runs in lists]
