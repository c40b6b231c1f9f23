"""The charts in the manual: rates as bars, in plain SVG."""

from collections.abc import Mapping, Sequence
from statistics import median

_PANEL, _LABEL, _BAR, _ROW = 400, 125, 205, 24
_STYLE = "text{font:13px system-ui,sans-serif;fill:#1f2933}.title{font-weight:600}"

NOTED: dict[str, dict[str, dict[str, float]]] = {}
"""The median rates of this run: by chart, then by the panel's title, then by contestant."""


def note(chart: str, title: str, rates: Mapping[str, Sequence[float]]) -> None:
    NOTED.setdefault(chart, {})[title] = {name: median(each) for name, each in rates.items()}


def draw(rates: Mapping[str, Mapping[str, float]]) -> str:
    parts = []
    for column, (title, panel) in enumerate(rates.items()):
        left = 12 + column * _PANEL
        parts.append(f'<text class="title" x="{left}" y="24">{title}</text>')
        for row, name in enumerate(sorted(panel, key=panel.__getitem__, reverse=True)):
            top, width = 38 + row * _ROW, max(1, _BAR * panel[name] / max(panel.values()))
            colour = "#2563eb" if name == "Plugward" else "#a8b1bc"
            start, line = left + _LABEL, top + 13
            parts += [
                f'<text x="{left}" y="{line}">{name}</text>',
                f'<rect x="{start}" y="{top}" width="{width:.0f}" height="17" fill="{colour}"/>',
                f'<text x="{start + width + 6:.0f}" y="{line}">{panel[name]:,.0f}</text>',
            ]
    size = f'width="{_PANEL * len(rates)}" height="{46 + _ROW * max(map(len, rates.values()))}"'
    frame = f'<style>{_STYLE}</style><rect width="100%" height="100%" rx="6" fill="#fff"/>'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', frame, *parts, "</svg>\n"]
    )
