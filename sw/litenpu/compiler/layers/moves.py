"""Follows the elements of a view through a copy."""

from dataclasses import replace

from litenpu.compiler.layers.views import View


def moved(view: View, source: View, destination: View) -> View | None:
    """Where the elements of `view` land when `source` is copied, if it has them all and that is a view."""
    view, source, destination = view.tidy(), source.tidy(), destination.tidy()
    if view.buffer is not source.buffer or view.offset < source.offset:
        return None
    if _is_linear(source) and _is_linear(destination):
        source, destination = _as_one_row(source), _as_one_row(destination)
    if source.is_dense and destination.is_dense:
        source, destination = _as_one_pixel(source), _as_one_pixel(destination)

    def position(distance: int) -> tuple[int, int, int]:
        y = distance // source.row_pitch if source.height > 1 else 0
        rest = distance - y * source.row_pitch
        x = rest // source.pixel_pitch if source.width > 1 else 0
        return y, x, rest - x * source.pixel_pitch

    first = position(view.offset - source.offset)
    down, across = position(view.row_pitch * (view.height > 1)), position(view.pixel_pitch * (view.width > 1))
    y, x, byte = (
        at + (view.height - 1) * dy + (view.width - 1) * dx
        for at, dy, dx in zip(first, down, across, strict=True)
    )
    if y >= source.height or x >= source.width or byte + view.pixel_bytes > source.pixel_bytes:
        return None
    offset, row_pitch, pixel_pitch = (
        y * destination.row_pitch + x * destination.pixel_pitch + byte for y, x, byte in (first, down, across)
    )
    offset += destination.offset
    return replace(
        view, buffer=destination.buffer, offset=offset, row_pitch=row_pitch, pixel_pitch=pixel_pitch
    ).tidy()


def _is_linear(view: View) -> bool:
    return view.height == 1 or view.width == 1 or view.row_pitch == view.width * view.pixel_pitch


def _as_one_row(view: View) -> View:
    if view.width == 1:
        return view.transposed()
    return replace(view, height=1, width=view.height * view.width)


def _as_one_pixel(view: View) -> View:
    return replace(view, height=1, width=1, channels=view.height * view.width * view.channels)
