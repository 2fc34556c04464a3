"""Scores in the terminal."""

from collections.abc import Mapping
from typing import Any

from vidcap.evaluation.measures import MEASURES, Measure
from vidcap.metrics import METRICS
from vidcap.runs.folder import RunFolder


def print_scores(rows: Mapping[str, Mapping[str, Any]], borrowed_weights: bool = False) -> None:
    """`borrowed_weights` says that they come from another run, which may have been trained on these clips."""
    width = max(map(len, rows))
    names = [*METRICS, *(name for name in MEASURES if any(name in scores for scores in rows.values()))]
    columns = {name: max(9, len(name) + 2) for name in names}
    print(" " * width + "".join(name.rjust(size) for name, size in columns.items()) + "  clips")
    for label, scores in rows.items():
        cells = [(f"{scores[name]:.2f}" if name in scores else "-").rjust(size) for name, size in columns.items()]
        coverage = f"{scores['clips']} of {scores['listed_clips']}"
        print(f"{label:<{width}}{''.join(cells)}  {coverage}{_overlap(scores, borrowed_weights)}")


def _overlap(scores: Mapping[str, Any], borrowed_weights: bool) -> str:
    seen = scores.get("seen_in_training", 0)
    if seen is None and borrowed_weights:
        return "  (not known whether the model was trained on these clips)"
    return f"  (inflated: the model was trained on {seen} of these clips)" if seen else ""


def print_run(folder: RunFolder) -> None:
    results, settings = folder.results, folder.record["settings"]
    only_scored = folder.is_retest or "decoded" in settings
    rows = _rows(results)
    if rows:
        print_scores(rows, borrowed_weights=only_scored or "model.init_from" in settings)
    for name, about in results.get("measures", {}).items():
        print(Measure(name, about["model"]).note(["this model"] if about["own_backbone"] else []))
    if results.get("figures"):
        print(", ".join(f"{name} {value:.3f}" for name, value in results["figures"].items()))
    chose_by_validation = rows and not only_scored and results.get("step") != 0
    if chose_by_validation and not folder.has_test_clips:
        print("There are no test clips. The validation scores chose the checkpoint, so they flatter it.")
    print(f"Run folder: {folder.path}")

    seconds = folder.record.get("seconds")
    if seconds:
        stages = ", ".join(f"{stage} {_duration(each)}" for stage, each in seconds.items())
        print(f"Time: {_duration(sum(seconds.values()))} ({stages})")


def _rows(results: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """For each split, the scores that are the run's, and under them those of any other decoder or ensemble."""
    rows = {}
    for split in ("val", "test"):
        if split not in results:
            continue
        chosen, systems = results["chosen"], results["systems"]
        rows[f"{split} ({chosen})" if len(systems) > 1 else split] = results[split]
        for name, scores in systems.items():
            if name != chosen and split in scores:
                rows[f"  {split} {name}"] = scores[split]
    return rows


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 100 * 60:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:.1f} h"
