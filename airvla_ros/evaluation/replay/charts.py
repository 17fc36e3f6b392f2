"""Line charts as inline SVG."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from airvla_ros.evaluation.pages import tag
from airvla_ros.spec.signals import Array

_WIDTH, _HEIGHT = 360, 130
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 352, 6, 112
_BUCKETS = 300


class Line(NamedTuple):
    name: str
    colour: str
    times: Array
    values: Array


def _thinned(values: Array) -> list[int]:
    """The finite extremes of each stretch, so that a spike stays visible however long the bag is."""
    stretches = filter(len, np.array_split(np.flatnonzero(np.isfinite(values)), _BUCKETS))
    return [int(i) for part in stretches for i in sorted({part[values[part].argmin()], part[values[part].argmax()]})]


def chart(title: str, lines: Sequence[Line], seconds: float, shaded: Sequence[tuple[float, float]]) -> Element:
    lines = [
        line._replace(times=line.times[(kept := _thinned(line.values))], values=line.values[kept]) for line in lines
    ]
    values = np.concatenate([line.values for line in lines]).tolist()
    low, high = min(values, default=0), max(values, default=0)
    margin = max(0.01 - (high - low), 0) / 2  # or rounding error would fill the chart
    low, high = low - margin, high + margin

    def x(time: float) -> float:
        return round(float(np.interp(time, (0, seconds), (_LEFT, _RIGHT))), 1)

    def y(value: float) -> float:
        return round(float(np.interp(value, (low, high), (_BOTTOM, _TOP))), 1)

    spans = dict.fromkeys((x(start), max(round(x(end) - x(start), 1), 1)) for start, end in shaded)
    parts = [tag("rect", x=left, width=width, y=_TOP, height=_BOTTOM - _TOP, fill="#fff1c2") for left, width in spans]
    for value in np.linspace(low, high, 3):
        label = f"{round(value, 3) + 0:.{4 if high - low < 0.1 else 3}g}"
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(value), y2=y(value), stroke="#d8dee4"))
        parts.append(tag("text", text=label, x=_LEFT - 4, y=y(value) + 4, text_anchor="end"))
    for time, anchor in zip(np.linspace(0, seconds, 3), ("start", "middle", "end"), strict=True):
        parts.append(tag("text", text=f"{time:.1f} s", x=x(time), y=_HEIGHT - 3, text_anchor=anchor))
    for line in lines:
        points = " ".join(f"{x(time)},{y(value)}" for time, value in zip(line.times, line.values, strict=True))
        parts.append(tag("polyline", points=points, fill="none", stroke=line.colour, stroke_width=1.3))
    legend = (tag("span", text=f"— {line.name}", style=f"color:{line.colour}") for line in lines if line.name)
    picture = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", *legend, text=title), picture)
