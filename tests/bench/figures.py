# SPDX-License-Identifier: LGPL-2.1-or-later
"""A benchmark's row, and the table and plot that show rows."""
import html
import math
import statistics
from dataclasses import dataclass


@dataclass
class Figure:
    """A cost: less is better."""

    median: float
    spread: float  # the interquartile range, over the median
    samples: int

    @staticmethod
    def of(samples: list[float]) -> "Figure":
        median = statistics.median(samples)
        low, _, high = (statistics.quantiles(samples, method="inclusive")
                        if len(samples) > 1 else [median] * 3)
        return Figure(median, (high - low) / median if median else 0, len(samples))

    def words(self, unit: str) -> str:
        value = self.median
        for larger in ("µs", "ms", "s") if unit == "ns" else ():
            if value >= 999.5:
                value, unit = value / 1000, larger
        return f"{value:.3g} {unit}" + (f" ±{50 * self.spread:.0f}%" if self.samples > 1 else "")


@dataclass
class Row:
    work: str
    famfs: Figure
    rival: str
    theirs: Figure
    target: float | None  # the least ratio
    unit: str = "ns"
    emulated: bool = False

    @property
    def ratio(self) -> float:
        """How many times as fast as its rival famfs is."""
        return self.theirs.median / self.famfs.median

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target

    @property
    def label(self) -> str:
        return ("emulated: " if self.emulated else "") + self.work

    def cells(self) -> list[str]:
        verdict = "" if self.target is None else \
            f"{self.target:.2g}: {'met' if self.met else 'MISSED'}"
        return [self.label, self.famfs.words(self.unit), self.rival, self.theirs.words(self.unit),
                f"{self.ratio:.2f}", verdict]


def table(rows: list[Row]) -> str:
    """Markdown, aligned so that it reads on a terminal too."""
    lines = [["work", "famfs", "rival", "its figure", "ratio", "target"]]
    lines += [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * width for width in widths])
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


def plot(rows: list[Row]) -> str:
    """SVG: each row's ratio as a bar from 1, on a logarithmic scale, with its target."""
    left, octave, step, top = 560, 40, 18, 50
    low, high = -3, 8

    def x(ratio: float) -> float:
        return left + octave * (min(max(math.log2(ratio), low), high) - low)

    width, height = x(2**high) + 50, top + step * len(rows) + 10
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
             'font-family="sans-serif" font-size="11">',
             '<rect width="100%" height="100%" fill="white"/>',
             '<text x="10" y="18" font-size="13">Speed of famfs over its rival\'s. '
             'A black mark is the target; an orange bar falls short of it.</text>']
    for power in range(low, high + 1):
        at, words = x(2**power), 2**power if power >= 0 else f"1/{2**-power}"
        parts.append(f'<path d="M{at} {top - 6}V{height}" stroke="{"#ddd" if power else "#555"}"/>'
                     f'<text x="{at}" y="{top - 10}" text-anchor="middle">{words}</text>')
    for index, row in enumerate(rows):
        y = top + step * index
        start, end = sorted((x(1), x(row.ratio)))
        colour = {True: "#2b6cb0", False: "#dd6b20", None: "#a0aec0"}[row.met]
        label = html.escape(f"{row.label} / {row.rival}")
        parts.append(f'<text x="{left - 8}" y="{y + 11}" text-anchor="end">{label}</text>'
                     f'<rect x="{start:.1f}" y="{y + 2}" width="{max(end - start, 1):.1f}" '
                     f'height="11" fill="{colour}"/>'
                     f'<text x="{max(end, x(row.target or 1)) + 5:.1f}" y="{y + 11}">'
                     f'{row.ratio:.2f}</text>')
        if row.target:
            parts.append(f'<path d="M{x(row.target):.1f} {y}v15" stroke="black" stroke-width="2"/>')
    return "\n".join(parts) + "\n</svg>\n"
