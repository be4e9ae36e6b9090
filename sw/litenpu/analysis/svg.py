"""The few SVG shapes that the charts are made of. All text is escaped here."""

from collections.abc import Iterable
from html import escape

BLUE, ORANGE, GREEN, PURPLE, GREY = "#2f6fb7", "#e08a1e", "#3a9a6b", "#8a63b8", "#9aa3ad"
SLATE, INK, RULE = "#5f6b78", "#30363d", "#dfe3e8"


def shape(tag: str, hint: str = "", **attributes: float | str) -> str:
    """An element, with `hint` as its tooltip."""
    return _element(tag, f"<title>{escape(hint)}</title>" if hint else "", attributes)


def box(x: float, y: float, width: float, height: float, fill: str, hint: str = "") -> str:
    return shape("rect", hint, x=x, y=y, width=width, height=height, fill=fill)


def line(x1: float, y1: float, x2: float, y2: float, stroke: str = RULE, width: float = 1) -> str:
    return shape("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, stroke_width=width)


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    """Text whose middle is at height `y`."""
    return _element("text", escape(words), {"x": x, "y": y + 4, "text_anchor": anchor, "fill": INK})


def legend(x: float, y: float, colours: dict[str, str]) -> str:
    parts = []
    for name, colour in colours.items():
        parts += [box(x, y - 5, 10, 10, colour), text(x + 15, y, name)]
        x += 35 + 6.5 * len(name)
    return "".join(parts)


def picture(width: int, height: float, label: str, parts: Iterable[str]) -> str:
    attributes: dict[str, float | str] = {
        "xmlns": "http://www.w3.org/2000/svg",
        "viewBox": f"0 0 {width} {height:.0f}",
        "role": "img",
        "aria_label": label,
        "font_family": "sans-serif",
        "font_size": 12,
    }
    return _element("svg", "\n".join([box(0, 0, width, height, "white"), *parts]), attributes)


def _element(tag: str, content: str, attributes: dict[str, float | str]) -> str:
    pairs = "".join(
        f' {name.replace("_", "-")}="{escape(value) if isinstance(value, str) else f"{round(value, 1):g}"}"'
        for name, value in attributes.items()
    )
    return f"<{tag}{pairs}>{content}</{tag}>"
