"""A profile as one HTML page that needs no other file: a timeline, a roofline and the on-chip memories."""

import math
from collections.abc import Iterator
from html import escape

from litenpu.analysis import svg
from litenpu.analysis.figures import HEADERS, NUMBER_COLUMNS, Figures
from litenpu.compiler.timing import bandwidth

WIDTH, LEFT, RIGHT, TOP = 960, 230, 930, 34
"""The width of a chart, and the edges of its plot."""

_STYLE = f"""
body {{ font: 15px/1.5 sans-serif; color: {svg.INK}; background: white; max-width: {WIDTH}px;
        margin: 2em auto; padding: 0 1em; }}
h1 {{ font-size: 1.5em; overflow-wrap: anywhere; }} h2 {{ font-size: 1.15em; margin: 1.8em 0 0; }}
p {{ margin: .3em 0 .6em; }} table {{ border-collapse: collapse; width: 100%; font-size: 13px; }}
th, td {{ padding: 3px 8px; border-bottom: 1px solid {svg.RULE}; text-align: left; }}
:is(th, td):nth-last-child(-n + {NUMBER_COLUMNS}) {{ text-align: right; }}
"""


def page(figures: Figures, title: str) -> str:
    config = figures.board.config
    head = "".join(f"<th>{header}</th>" for header in HEADERS)
    rows = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in figures.rows())
    sections = (
        ("Timeline", "What the array did in each cycle of a warm inference.", _timeline(figures)),
        (
            "Roofline",
            "A layer under the slope is limited by DRAM, and one under the flat roof by the array.",
            _roofline(figures),
        ),
        (
            "Map memory",
            "The maps that stay on chip, and the rings and tiles (line buffers) of the others.",
            _memory(figures, config.map_bytes, {"map": svg.BLUE, "line buffer": svg.ORANGE}),
        ),
        (
            "Weight memory",
            "Resident weights stay from one inference to the next. Streamed ones are loaded each time.",
            _memory(figures, config.weight_bytes, {"resident": svg.GREEN, "streamed": svg.PURPLE}),
        ),
        ("Layers", "A layer's reads include what is fetched ahead for later ones.", _table(head, rows)),
    )
    body = "\n".join(f"<h2>{name}</h2><p>{note}</p>{content}" for name, note, content in sections)
    core = f"{figures.board.name}, {config.rows}x{config.cols} array"
    return (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{_STYLE}</style>\n'
        f"<h1>{escape(title)}</h1><p>{escape(core)}. {escape(figures.summary())}</p>\n{body}</html>\n"
    )


def _table(head: str, rows: Iterator[str]) -> str:
    return f"<table><tr>{head}</tr>" + "".join(f"<tr>{row}</tr>\n" for row in rows) + "</table>"


def _label(y: float, name: str) -> str:
    return svg.text(LEFT - 8, y, name if len(name) <= 26 else name[:25] + "…", "end")


def _ruler(total: int, step: float, bottom: float, unit: str, divisor: int = 1) -> Iterator[str]:
    for index in range(int(total / step) + 1):
        x = LEFT + (RIGHT - LEFT) * index * step / total
        yield svg.line(x, TOP, x, bottom) + svg.text(
            x, bottom + 12, f"{index * step / divisor:,.10g}", "middle"
        )
    yield svg.text(LEFT - 24, bottom + 12, unit, "end")


def _timeline(figures: Figures) -> str:
    colours = {
        "computing": svg.BLUE,
        "waiting for loads": svg.ORANGE,
        "waiting for the output stage": svg.GREEN,
        "pipeline": svg.GREY,
        "firmware": svg.PURPLE,
    }
    bars = [
        (each.layer.name, (*counted, max(0, each.cycles - sum(counted)), 0))
        for each in figures.layers
        for counted in [(each.steps, each.load_wait, each.output_wait)]
    ]
    bars.append(("firmware", (0, 0, 0, 0, figures.firmware)))
    total, bottom = sum(sum(parts) for _, parts in bars), TOP + 18 * len(bars)
    decade = 10 ** math.floor(math.log10(total / 8))
    step = next(decade * factor for factor in (1, 2, 5, 10) if total / (decade * factor) <= 8)
    parts = [svg.legend(LEFT, 12, colours), *_ruler(total, step, bottom, "cycles")]
    x = float(LEFT)
    for row, (name, counts) in enumerate(bars):
        y = TOP + 18 * row
        parts.append(_label(y + 9, name))
        for (state, colour), count in zip(colours.items(), counts, strict=True):
            width = (RIGHT - LEFT) * count / total
            parts.append(
                svg.box(x, y + 2, width, 14, colour, f"{name}: {count:,} cycles {state}") if count else ""
            )
            x += width
    return svg.picture(WIDTH, bottom + 26, "Timeline", parts)


def _roofline(figures: Figures) -> str:
    """Both axes are logarithmic. A layer that moves no data stands at the right edge."""
    peak, slope, bottom = figures.board.config.macs, bandwidth(figures.board), 320
    intensities, speeds = range(-2, 15, 2), range(-2, peak.bit_length() + 1)

    def place(intensity: float, speed: float) -> tuple[float, float]:
        across = (math.log2(intensity) - intensities[0]) / (intensities[-1] - intensities[0])
        up = (math.log2(speed) - speeds[0]) / (speeds[-1] - speeds[0])
        return LEFT + (RIGHT - LEFT) * min(1, max(0, across)), bottom - (bottom - TOP) * max(0, up)

    parts = [svg.text(LEFT - 44, (TOP + bottom) / 2, "MACs a cycle", "end")]
    parts.append(svg.text((LEFT + RIGHT) / 2, bottom + 32, "MACs for each byte of DRAM traffic", "middle"))
    for power in intensities:
        x = place(2.0**power, 1)[0]
        parts += [svg.line(x, TOP, x, bottom), svg.text(x, bottom + 12, f"{2.0**power:,g}", "middle")]
    for power in speeds:
        y = place(1, 2.0**power)[1]
        parts += [svg.line(LEFT, y, RIGHT, y), svg.text(LEFT - 8, y, f"{2.0**power:g}", "end")]
    least, ridge = 2.0 ** intensities[0], place(peak / slope, peak)
    parts += [
        svg.line(*place(least, least * slope), *ridge, svg.INK, 2),
        svg.line(*ridge, RIGHT, ridge[1], svg.INK, 2),
    ]
    colours = {"convolution": svg.BLUE, "depthwise": svg.ORANGE, "dense": svg.GREEN}
    parts.append(svg.legend(LEFT, 12, colours))
    for each in figures.layers:
        if each.layer.macs:
            intensity, speed = each.layer.macs / max(1, each.dram_bytes), each.layer.macs / each.cycles
            x, y = place(intensity, speed)
            hint = f"{each.layer.name}: {speed:.1f} MACs a cycle, {intensity:,.1f} a byte"
            colour = colours[each.layer.kind.split()[0]]
            parts.append(svg.shape("circle", hint, cx=x, cy=y, r=5, fill=colour, opacity=0.8, stroke="white"))
    return svg.picture(WIDTH, bottom + 46, "Roofline", parts)


def _memory(figures: Figures, size: int, colours: dict[str, str]) -> str:
    """Addresses run across, and the layers down."""
    layers = figures.image.layers
    bottom = TOP + 16 * len(layers)
    parts = [svg.legend(LEFT, 12, colours), *_ruler(size, size / 8, bottom, "KiB", 1024)]
    parts += [_label(TOP + 16 * row + 8, layer.name) for row, layer in enumerate(layers)]
    for held in figures.image.allocations:
        if held.use in colours:
            x, width = LEFT + (RIGHT - LEFT) * held.start / size, (RIGHT - LEFT) * held.size / size
            y, height = TOP + 16 * held.first, 16 * (held.last + 1 - held.first)
            hint = f"{held.name}: {held.size:,} bytes at {held.start:,}"
            parts.append(svg.box(x, y + 1, max(1, width - 1), height - 2, colours[held.use], hint))
    return svg.picture(WIDTH, bottom + 26, "On-chip memory", parts)
