"""A comparison as a table: plain text, Markdown, CSV and LaTeX."""

import csv
import io
import re
import statistics

from vidcap.studies.comparison import SHOWN, Comparison, Row

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "Δ": r"$\Delta$",
}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$"} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


def _score(row: Row, metric: str) -> str:
    values = row.values(metric)
    text = f"{statistics.mean(values):.1f}" if values else "-"
    text += f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
    return text + (f" ({row.paper[metric]:.1f})" if metric in row.paper else "")


def _interval(row: Row, metric: str) -> str:
    if metric not in row.differences:
        return "baseline" if row.name == row.baseline else "-"
    found = row.differences[metric]
    return f"{found.mean:+.1f} [{found.low:+.1f}, {found.high:+.1f}]" + " *" * found.conclusive


def cells(comparison: Comparison) -> list[list[str]]:
    """The header, then the rows."""
    metrics = [metric for metric in SHOWN if any(row.values(metric) for row in comparison.rows)]
    intervals = ["BLEU-4", "CIDEr"]
    table = [["", "Seeds", "Clips", *metrics, *(f"Δ {metric}" for metric in intervals)]]
    for row in comparison.rows:
        listed = row.trials[0].listed_clips
        clips = f"{len(row.clips)}" + f" of {listed}" * (len(row.clips) < listed)
        scores = [_score(row, metric) for metric in metrics]
        table.append(
            [row.name, str(len(row.trials)), clips, *scores, *(_interval(row, metric) for metric in intervals)]
        )
    return table


def legend(comparison: Comparison) -> list[str]:
    split = {"val": "Validation", "test": "Test", "train": "Training"}[comparison.split]
    lines = [
        f"{split} scores: mean ± standard deviation over seeds. Δ is the difference from the baseline, with a 95% "
        "interval over clips and seeds. Without a * the interval includes zero, and the result is inconclusive."
    ]
    if any(len(row.trials) == 1 for row in comparison.rows):
        lines.append("With one seed, an interval leaves out the variation between training runs, and is too narrow.")
    return lines + comparison.notes


def as_text(comparison: Comparison) -> str:
    table = cells(comparison)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table]
    return "\n".join([*lines, "", *legend(comparison)])


def as_markdown(comparison: Comparison) -> str:
    header, *rows = ([re.sub(r"([|<>*\\`])", r"\\\1", cell) for cell in row] for row in cells(comparison))
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows)]
    return "\n".join([*lines, "", *legend(comparison), ""])


def as_latex(comparison: Comparison) -> str:
    """Needs the booktabs package."""
    table = [
        ["".join(_LATEX.get(character, character) for character in cell) for cell in row] for row in cells(comparison)
    ]
    header, *rows = (" & ".join(row) + r" \\" for row in table)
    start = r"\begin{tabular}{l" + "r" * (len(table[0]) - 1) + "}"
    comments = [f"% {line}" for line in legend(comparison)]
    return "\n".join([*comments, start, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def as_csv(comparison: Comparison) -> str:
    """A line for each row and metric, at full precision."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(
        ["system", "metric", "seeds", "clips", "mean", "sd", "baseline", "difference", "low", "high", "paper"]
    )
    for row in comparison.rows:
        # A spreadsheet would take a name such as =1+1 for a formula.
        name, baseline = (re.sub(r"^(?=[=+@\t\r-])", "'", text) for text in (row.name, row.baseline))
        for metric in filter(row.values, SHOWN):
            values, found = row.values(metric), row.differences.get(metric)
            spread = statistics.stdev(values) if len(values) > 1 else ""
            interval = (found.mean, found.low, found.high) if found else ("", "", "")
            counts = len(values), len(row.clips)
            writer.writerow(
                [name, metric, *counts, statistics.mean(values), spread, baseline, *interval, row.paper.get(metric, "")]
            )
    return output.getvalue()
