"""Draws docs/performance.svg from the page's own tables, so that the two always agree."""

from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench import page

CHART = page.PAGE.with_suffix(".svg")
COLORS = ["#2563a8", "#8fb8e0"]
INK = "#333333"


class Panel(NamedTuple):
    title: str
    cases: list[str]
    speeds: dict[str, list[float]]  # For each series, one for each case.


def read_panels() -> list[Panel]:
    """Those whose benchmark has been written."""
    panels = []
    for header, *rows in page.read_tables("training"):
        speeds = [float(row[header.index("Speed")]) for row in rows]
        title = "Training step, against the faster\nof PyTorch and JAX"
        panels.append(Panel(title, [row[0] for row in rows], {"samesum": speeds}))
    if tables := page.read_tables("allreduce"):
        # The last row has the speeds, and the last column their mean.
        series = {rows[0][0]: [float(cell) for cell in rows[-1][1:-1]] for rows in tables}
        panels.append(
            Panel(
                "All-reduce on 2 processes,\nagainst the fastest of three MPIs",
                tables[0][0][1:-1],
                series,
            )
        )
    return panels


def draw_panel(axes: Axes, panel: Panel) -> None:
    thickness = 0.7 / len(panel.speeds)
    for index, (label, speeds) in enumerate(panel.speeds.items()):
        places = [case - 0.35 + (index + 0.5) * thickness for case in range(len(panel.cases))]
        bars = axes.barh(places, speeds, thickness, label=label, color=COLORS[index])
        axes.bar_label(bars, fmt="%.2f", padding=3, bbox={"color": "white", "pad": 0}, zorder=3)
    axes.axvline(1, color=INK, linestyle="--", linewidth=0.8)
    axes.set_title(panel.title, loc="left", fontweight="bold", fontsize=11)
    axes.set_xlabel("Times as fast; the dashed line is the peer")
    axes.set_yticks(range(len(panel.cases)), panel.cases)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.margins(x=0.14)
    axes.spines[["top", "right"]].set_visible(False)
    if len(panel.speeds) > 1:
        axes.legend(frameon=False, fontsize=9)


def draw() -> None:
    if not (panels := read_panels()):
        return
    # Without a salt or a date, the same figures give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "samesum", "text.color": INK})
    chart = Figure(figsize=(4.8 * len(panels), 3.6), layout="constrained")
    for place, panel in enumerate(panels, 1):
        draw_panel(chart.add_subplot(1, len(panels), place), panel)
    chart.savefig(CHART, metadata={"Date": None})
