"""Line charts as inline SVG. The legend is HTML, so labels in any script need no font of ours."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

MOST_POINTS = 200
MOST_MARKED_POINTS = 25
COLOURS = 8  # the style sheet's .c0 to .c7; further lines repeat them dashed
_WIDTH, _HEIGHT = 460, 270
_LEFT, _RIGHT, _TOP, _BOTTOM = 68, 18, 10, 42

Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    lines: Mapping[str, Points]
    note: str = ""
    diagonal: bool = False  # both axes from 0 to 1, with the line y = x

    def to_html(self) -> str:
        lines = {name: points for name, raw in self.lines.items() if len(points := _thinned(raw))}
        if not lines:
            return ""
        everything = np.array([[0.0, 0.0], [1.0, 1.0]]) if self.diagonal else np.concatenate(list(lines.values()))
        x_ticks, y_ticks = (_ticks(values.min(), values.max()) for values in everything.T)

        def x(value: float) -> str:
            return f"{np.interp(value, x_ticks[[0, -1]], [_LEFT, _WIDTH - _RIGHT]):.1f}"

        def y(value: float) -> str:
            return f"{np.interp(value, y_ticks[[0, -1]], [_HEIGHT - _BOTTOM, _TOP]):.1f}"

        marks = [f'<path class="grid" d="M{_LEFT} {y(tick)}H{_WIDTH - _RIGHT}"/>' for tick in y_ticks]
        marks += [f'<text class="y" x="{_LEFT - 8}" y="{y(tick)}">{tick:zg}</text>' for tick in y_ticks]
        marks += [f'<text x="{x(tick)}" y="{_HEIGHT - _BOTTOM + 17}">{tick:zg}</text>' for tick in x_ticks]
        marks.append(f'<text x="{(_LEFT + _WIDTH - _RIGHT) / 2}" y="{_HEIGHT - 6}">{escape(self.x_label)}</text>')
        if self.diagonal:
            marks.append(f'<path class="guide" d="M{x(0)} {y(0)}L{x(1)} {y(1)}"/>')
        legend = []
        places = {name: place for place, name in enumerate(self.lines)}  # an empty line keeps its colour free
        for name, points in lines.items():
            position = places[name]
            style = f"c{position % COLOURS}{' dashed' if position >= COLOURS else ''}"
            path = " ".join(f"{x(a)},{y(b)}" for a, b in points)
            dots = [f'<circle cx="{x(a)}" cy="{y(b)}" r="3"/>' for a, b in points if len(points) <= MOST_MARKED_POINTS]
            marks.append(
                f'<g class="{style}"><title>{escape(name)}</title><polyline points="{path}"/>{"".join(dots)}</g>'
            )
            legend.append(f'<span><i class="{style}"></i>{escape(name)}</span>')
        return (
            f'<figure class="chart"><figcaption>{escape(self.title)}</figcaption>'
            f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(self.title)}">{"".join(marks)}</svg>'
            + (f'<p class="legend">{" ".join(legend)}</p>' if len(lines) > 1 else "")
            + (f'<p class="note">{escape(self.note)}</p>' if self.note else "")
            + "</figure>\n"
        )


def _thinned(raw: Points) -> np.ndarray:
    """The finite points, averaged in runs where there are many: that smooths a loss and bounds the page's size."""
    points = np.array(raw, np.float64).reshape(-1, 2)
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) <= MOST_POINTS:
        return points
    return np.array([run.mean(axis=0) for run in np.array_split(points, MOST_POINTS)])


def _ticks(low: float, high: float) -> np.ndarray:
    """Up to eight round values that enclose the range."""
    if math.isclose(low, high, rel_tol=1e-5, abs_tol=1e-12):
        margin = abs(low) / 10 or 1.0
        low, high = low - margin, high + margin
    power = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= (high - low) / 6)
    return step * np.arange(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)
