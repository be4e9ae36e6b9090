"""What docs/camera.md says that a frame becomes, in numpy."""

import re

import numpy as np


def colours(frame, name, width):
    """The 8-bit RGB and grey of each pixel, from a frame's rows of bytes."""
    rows = frame.reshape(len(frame), -1).astype(int)
    if name == "grey":
        return rows[:, :width, None].repeat(3, axis=2), rows[:, :width]
    order = re.match("[a-z]+", name.replace("yuv422", "yuyv"))[0]
    if "y" in order:
        pairs = rows[:, : 2 * width].reshape(len(rows), -1, 4)
        y = pairs[..., order.index("y") :: 2].reshape(len(rows), width)
        u, v = (pairs[..., order.index(part)].repeat(2, axis=1) - 128 for part in "uv")
        y, a, b, c, d = (
            (298 * (y - 16), 409, 100, 208, 516) if "limited" in name else (256 * y, 359, 88, 183, 454)
        )
        values = (np.stack([y + a * v, y - b * u - c * v, y + d * u, y], axis=2) + 128 >> 8).clip(0, 255)
        return values[..., :3], values[..., 3]
    if "565" in name:
        words = rows[:, : 2 * width].astype(np.uint8).view(">u2" if name.endswith("-be") else "<u2")
        fields = np.stack([words >> 11, words >> 5 & 63, words & 31], axis=2)
        pixels = np.rint(fields * 255.0 / [31, 63, 31]).astype(int)
    else:
        pixels = rows[:, : len(order) * width].reshape(len(rows), width, -1)
    rgb = pixels[..., [order.index(colour) for colour in "rgb"]]
    return rgb, rgb @ [38, 75, 15] + 64 >> 7


def picture(frame, camera, height, width, channels):
    """The frame's crop, stretched to that size."""
    rgb, grey = colours(frame, camera.format, camera.width)
    left, top, across, down = camera.crop or (0, 0, camera.width, camera.height)
    rows = top + (2 * np.arange(height) + 1) * down // (2 * height)
    columns = left + (2 * np.arange(width) + 1) * across // (2 * width)
    return (rgb if channels == 3 else grey[..., None])[rows][:, columns].astype(np.uint8)


def quantised(pixels, tensor, mean=0.0, std=1.0):
    """8-bit pixels as the values of a quantised input. Halves round away from zero."""
    steps = (pixels / np.float32(255) - np.float32(mean)) / np.float32(std) / np.float32(tensor.scale)
    rounded = np.trunc(steps.astype(float) + np.copysign(0.5, steps)) + tensor.zero_point
    limits = np.iinfo(tensor.dtype)
    return rounded.clip(limits.min, limits.max).astype(tensor.dtype)


def random_frame(camera, seed=0):
    return np.random.default_rng(seed).integers(0, 256, camera.shape, np.uint8)
