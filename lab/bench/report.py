"""The figures as a Markdown table, and as a chart."""

from collections.abc import Mapping
from typing import NamedTuple

from lab.bench.measure import Figures


class Row(NamedTuple):
    key: str
    title: str
    unit: str
    # How many times better than prometheus-adapter it should be.
    target: float = 0.0

    def ratio(self, baseline: Figures, ours: Figures) -> float:
        return ours[self.key] / baseline[self.key] if self.key == "rate" else baseline[self.key] / ours[self.key]

    def shown(self, figures: Figures) -> str:
        value = figures[self.key]
        return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {self.unit}"


ROWS = [
    Row("sweep_resource", "Cold sweep, CPU and memory", "s", 4),
    Row("shuffled", "- in random order", "s"),
    Row("shuffled_15", "- in random order, with a lifetime of 15 s", "s"),
    Row("sweep_custom", "Cold sweep, custom metric", "s", 10),
    Row("cpu", "Steady minute, CPU of all three", "s", 2.5),
    Row("cpu_adapter", "- of the adapter", "s"),
    Row("cpu_prometheus", "- of Prometheus", "s"),
    Row("cpu_apiserver", "- of the API server", "s"),
    Row("minute", "Steady minute, time taken", "s"),
    Row("p50", "Steady minute, median", "ms"),
    Row("p99", "Steady minute, p99", "ms", 2),
    Row("top", "kubectl top pods -A, cold", "s", 1.5),
    Row("rate", "32 connections", "/s", 15),
    Row("start", "Start to first custom metric", "s", 2),
    Row("memory", "Peak memory", "MiB", 3),
    Row("one_hpa", "One HPA for a minute, CPU of Prometheus", "s"),
    Row("probe", "Slowest probe", "ms"),
]


def table(columns: Mapping[str, Figures], *, ratios: bool = False, targets: bool = False) -> str:
    head = ["Figure", *columns, *["Times better"] * ratios, *["Target"] * targets]
    lines = [head, ["---"] * len(head)]
    for row in (row for row in ROWS if all(row.key in figures for figures in columns.values())):
        cells = [row.title, *map(row.shown, columns.values())]
        if ratios:
            ratio = row.ratio(*columns.values()) if row.target else 0
            cells.append(f"{ratio:.1f}" if row.target else "")
            if targets:
                cells.append(f"{row.target:g}, {'met' if ratio >= row.target else 'missed'}" if row.target else "")
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def chart(columns: Mapping[str, Figures]) -> str:
    """A pair of bars for each figure with a target, scaled to the longer of the two."""
    rows, colours = [row for row in ROWS if row.target], ("#9aa5b1", "#1f6feb")
    height = 50 + 44 * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="760" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="760" height="{height}" fill="white"/>',
    ]
    for index, (name, colour) in enumerate(zip(columns, colours, strict=True)):
        left = 260 + 200 * index
        parts.append(f'<rect x="{left}" y="14" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{left + 18}" y="25">{name}</text>')
    for position, row in enumerate(rows):
        top, longest = 44 + 44 * position, max(figures[row.key] for figures in columns.values())
        title = row.title + (" (more is better)" if row.key == "rate" else "")
        parts.append(f'<text x="250" y="{top + 21}" text-anchor="end">{title}</text>')
        for index, figures in enumerate(columns.values()):
            width, y = 410 * figures[row.key] / longest, top + 17 * index
            parts.append(f'<rect x="260" y="{y}" width="{width:.0f}" height="15" fill="{colours[index]}"/>')
            parts.append(f'<text x="{266 + width:.0f}" y="{y + 12}">{row.shown(figures)}</text>')
    return "\n".join([*parts, "</svg>\n"])
