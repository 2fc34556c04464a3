"""Scores in the terminal."""

from collections.abc import Mapping
from typing import Any

from vidcap.metrics import METRICS
from vidcap.runs.folder import RunFolder


def print_scores(rows: Mapping[str, Mapping[str, Any]]) -> None:
    width = max(map(len, rows))
    print(" " * width + "".join(f"{name:>9}" for name in METRICS) + "  clips")
    for label, scores in rows.items():
        cells = "".join(f"{scores[name]:9.2f}" if name in scores else f"{'-':>9}" for name in METRICS)
        print(f"{label:<{width}}{cells}  {scores['clips']} of {scores['listed_clips']}")


def print_run(folder: RunFolder) -> None:
    results, rows = folder.results, {}
    for split in (split for split in ("val", "test") if split in results):
        several = len(results["systems"]) > 1
        rows[f"{split} ({results['chosen']})" if several else split] = results[split]
        others = {name: each for name, each in results["systems"].items() if name != results["chosen"]}
        rows |= {f"  {split} {name}": each[split] for name, each in others.items() if split in each}
    if rows:
        print_scores(rows)
    if figures := results.get("figures"):
        print(", ".join(f"{name} {value:.3f}" for name, value in figures.items()))
    if rows and not folder.has_test_clips:
        print("There are no test clips. The validation scores chose the checkpoint, so they flatter it.")
    print(f"Run folder: {folder.path}")
