"""Trials whose results come from the clamp alone, so that no multiplier and no stored value changes them."""

from dataclasses import replace

import numpy as np

from litenpu.formats.image import LINE_BYTES
from litenpu.selftest.script import NOTHING, Script, noise


def masked_writes(script: Script) -> None:
    """Pieces of a few bytes, at every place in the widest port's word, between bytes that must stay."""
    cols = script.config.cols
    for value in 0x5A3C, ~0x5A3C:
        for columns, wide in (1, 0), (min(3, cols), 0), (min(3, cols), 1):
            piece = np.tile([value, value >> 8][: 1 + wide], columns)
            step = len(piece) + 1 | 1
            background = noise([value & 0xFF, step], LINE_BYTES, step)
            answer = background.copy()
            answer[:, : len(piece)] = piece
            script.overwrite(
                background,
                answer,
                script.segments(NOTHING),
                pixels=LINE_BYTES,
                out_pixels=LINE_BYTES,
                group_width=columns,
                wide_output=wide,
                out_pixel_step=step,
                depthwise=True,
                low=value,
                high=value,
            )


def counted_steps(script: Script) -> None:
    """A byte for each step of a segment. A dead segment memory shows here, before other trials rely on it."""
    count, value = 0x55, 0x7F
    background = noise(0, 256, high=value)
    script.overwrite(
        background,
        np.where(np.arange(len(background)) < count, value, background),
        script.segments(replace(NOTHING, count=count)),
        pixels=1,
        each=True,
        out_pixels=count,
        group_width=1,
        out_pixel_step=1,
        out_row_step=count,
        depthwise=True,
        low=value,
        high=value,
    )
