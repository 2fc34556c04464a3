"""The report's figures, as SVG."""

import io
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vidcap.runs.loggers import read_log
from vidcap.studies.comparison import Comparison

CURVES = {"val/CIDEr": "Validation CIDEr", "train/cross_entropy": "Training cross-entropy", "train/reward": "Reward"}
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
            "Difference in CIDEr from the baseline": _differences(comparison),
            "Training, averaged over seeds": _curves(comparison),
            "Consistency distance and CIDEr of each epoch's captions": _consistency(comparison),
        }
        return {title: _svg(figure) for title, figure in drawn.items() if figure}


def _differences(comparison: Comparison) -> Figure | None:
    rows = [row for row in comparison.rows if row.differences]
    if not rows:
        return None
    figure = Figure((10, 0.7 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    axes.axvline(0, color="0.6", linewidth=1)
    for place, found in enumerate(row.differences["CIDEr"] for row in rows):
        colour = "0.45" if not found.conclusive else "#1a7f37" if found.mean > 0 else "#cf222e"
        axes.errorbar(found.mean, place, xerr=found.high - found.mean, fmt="o", color=colour, capsize=3)
    axes.set_yticks(range(len(rows)), [row.name for row in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="95% interval; grey where it includes zero")
    return figure


def _curves(comparison: Comparison) -> Figure | None:
    series: dict[str, dict[str, dict[int, list[float]]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    seen = set()
    for row in comparison.rows:
        for folder in (trial.folder.path for trial in row.trials if trial.folder and trial.folder.path not in seen):
            seen.add(folder)
            for step, key, value in read_log(folder / "metrics.csv"):
                if key in CURVES:
                    series[key][row.name][step].append(value)
    if not series:
        return None
    names = list(dict.fromkeys(name for by_row in series.values() for name in by_row))
    figure = Figure((10, 3 + 0.2 * (len(names) // 4)), layout="constrained")
    lines = {}
    axes: Axes
    for axes, key in zip(figure.subplots(1, len(series), squeeze=False)[0], filter(series.get, CURVES), strict=True):
        for name, by_step in series[key].items():
            points = [(step, np.mean(values)) for step, values in sorted(by_step.items())]
            smoothed = np.array([part.mean(0) for part in np.array_split(np.array(points), min(len(points), 30))])
            colour = _COLOURS[names.index(name) % len(_COLOURS)]
            (lines[name],) = axes.plot(*smoothed.T, color=colour, marker="." if key.startswith("val") else None)
        axes.set(title=CURVES[key], xlabel="step")
    figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=4, frameon=False)
    return figure


def _consistency(comparison: Comparison) -> Figure | None:
    if not comparison.consistency:
        return None
    figure = Figure((10, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, seeds in comparison.consistency.items():
        cider, distance = (np.concatenate([seed[key] for seed in seeds]) for key in ("CIDEr", "distance"))
        axes.scatter(cider, distance, label=name, s=14)
    axes.set(xlabel="validation CIDEr", ylabel="consistency distance")
    axes.legend(frameon=False)
    return figure
