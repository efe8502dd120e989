"""Bars, as SVG: a panel for each work, with the spread as a line on each bar."""

from html import escape
from typing import Sequence

from .results import Figure, Results, number

WIDTH, LABELS, BARS, LINE = 760, 290, 380, 22


def _text(x: float, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'


def _bar(figure: Figure, y: int, scale: float) -> list[str]:
    colour = "#0b6fc2" if figure.subject.startswith("Penstock") else "#a5adb5"
    low, high = (LABELS + scale * pick(figure.samples) for pick in (min, max))
    return [_text(LABELS - 8, y, figure.subject, 'text-anchor="end"'),
            f'<rect x="{LABELS}" y="{y - 13}" width="{scale * figure.median:.1f}" height="17" '
            f'fill="{colour}"/>',
            f'<path d="M{low:.1f} {y - 4.5}H{high:.1f}" stroke="#222"/>',
            _text(high + 6, y, number(figure.median))]


def draw(results: Results, works: Sequence[str]) -> str:
    """Shows those of `works` that were measured, or else everything."""
    measured = list(dict.fromkeys(figure.work for figure in results.figures))
    shapes, y = [], 0
    for work in [work for work in works if work in measured] or measured:
        figures = [figure for figure in results.figures if figure.work == work]
        scale = BARS / (max(max(figure.samples) for figure in figures) or 1)
        y += LINE + 10
        shapes.append(_text(12, y, f"{work} ({figures[0].unit})", 'font-weight="bold"'))
        for figure in figures:
            y += LINE
            shapes += _bar(figure, y, scale)
    y += LINE + 8
    shapes.append(_text(12, y, results.machine, 'font-size="11" fill="#666"'))
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y + 12}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>', *shapes, "</svg>\n"])
