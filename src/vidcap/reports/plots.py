"""The report's figures, as SVG."""

import io
import itertools
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.figure import Figure

from vidcap.reports.comparison import Comparison, Row, first_row_of_each_run
from vidcap.reports.statistics import Difference
from vidcap.runs.metrics_log import read_log

CURVES = {"val/CIDEr": "Validation CIDEr", "train/cross_entropy": "Training cross-entropy", "train/reward": "Reward"}
CURVE_POINTS = 30
_STYLE: Any = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "text.parse_math": False}
_COLOURS = [colormaps["tab20"](index) for index in (*range(0, 20, 2), *range(1, 20, 2))]


def _svg(figure: Figure) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format="svg")
    return output.getvalue()


def figures(comparison: Comparison) -> dict[str, bytes]:
    """By title."""
    with rc_context(_STYLE):
        drawn = {
            f"Difference in {comparison.rows[0].lead} from the baseline": _differences(comparison),
            "Training, averaged over seeds": _curves(comparison),
            "Consistency distance and CIDEr of each epoch's captions": _consistency(comparison),
        }
        return {title: _svg(figure) for title, figure in drawn.items() if figure}


def _differences(comparison: Comparison) -> Figure | None:
    rows = [row for row in comparison.rows if row.differences and len(row.clips) > 1]
    if not rows:
        return None

    figure = Figure((10, 0.7 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=1)
    for place, row in enumerate(rows):
        found = row.differences[row.lead]
        axes.errorbar(found.mean, place, xerr=found.high - found.mean, fmt="o", color=_verdict(found), capsize=3)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="95% interval; grey where it is inconclusive")
    return figure


def _verdict(found: Difference) -> str:
    """Grey, green or red."""
    if not found.conclusive:
        return "0.45"
    return "#1a7f37" if found.mean > 0 else "#cf222e"


def _curves(comparison: Comparison) -> Figure | None:
    curves = {}
    for row in first_row_of_each_run(comparison.rows):
        logged = _mean_curves(row)
        if logged:
            curves[row.name] = logged
    if not curves:
        return None

    keys = [key for key in CURVES if any(key in logged for logged in curves.values())]
    figure = Figure((10, 3 + 0.2 * (len(curves) // 4)), layout="constrained")
    panels = dict(zip(keys, figure.subplots(1, len(keys), squeeze=False)[0], strict=True))
    for key, axes in panels.items():
        axes.set(title=CURVES[key], xlabel="step")

    lines = {}
    for (name, logged), colour in zip(curves.items(), itertools.cycle(_COLOURS)):
        for key, points in logged.items():
            marker = "." if key.startswith("val") else None
            lines[name] = panels[key].plot(points[:, 0], points[:, 1], color=colour, marker=marker)[0]
    figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _mean_curves(row: Row) -> dict[str, np.ndarray]:
    """For each logged key, points of (step, value): averaged over seeds, then over neighbouring steps."""
    values: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for trial in row.trials:
        if trial.folder is None:
            continue
        for step, key, value in read_log(trial.folder.path / "metrics.csv"):
            if key in CURVES:
                values[key][step].append(value)

    curves = {}
    for key, by_step in values.items():
        points = np.array([(step, np.mean(by_step[step])) for step in sorted(by_step)])
        parts = np.array_split(points, min(len(points), CURVE_POINTS))
        curves[key] = np.array([part.mean(0) for part in parts])
    return curves


def _consistency(comparison: Comparison) -> Figure | None:
    if not comparison.consistency:
        return None

    figure = Figure((10, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, seeds in comparison.consistency.items():
        cider = np.concatenate([seed["CIDEr"] for seed in seeds])
        distance = np.concatenate([seed["distance"] for seed in seeds])
        axes.scatter(cider, distance, label=name, s=14)
    axes.set(xlabel="validation CIDEr", ylabel="consistency distance")
    axes.legend(frameon=False)
    return figure
