"""Scores in the terminal."""

from collections.abc import Mapping
from typing import Any

from vidcap.core.progress import duration
from vidcap.core.run import Run
from vidcap.evaluation.scorer import FACTS, MEASURED, Measure
from vidcap.metrics import METRICS


def print_scores(rows: Mapping[str, Mapping[str, Any]], borrowed_weights: bool = False) -> None:
    """`borrowed_weights` says that they come from another run, which may have been trained on these clips."""
    width = max(map(len, rows))
    names = [*METRICS, *(name for name in MEASURED if any(name in scores for scores in rows.values()))]
    names.sort(key=lambda name: name not in FACTS)
    columns = {name: max(9, len(name) + 2) for name in names}
    print(" " * width + "".join(name.rjust(size) for name, size in columns.items()) + "  clips")
    for label, scores in rows.items():
        cells = [(f"{scores[name]:.2f}" if name in scores else "-").rjust(size) for name, size in columns.items()]
        coverage = f"{scores['clips']} of {scores['listed_clips']}"
        print(f"{label:<{width}}{''.join(cells)}  {coverage}{_overlap(scores, borrowed_weights)}")


def _overlap(scores: Mapping[str, Any], borrowed_weights: bool) -> str:
    if scores.get("left_out_as_seen"):
        return f"  (without {scores['left_out_as_seen']} that the model was trained on)"
    seen = scores.get("seen_in_training", 0)
    if seen is None and borrowed_weights:
        return "  (not known whether the model was trained on these clips)"
    return f"  (inflated: the model was trained on {seen} of these clips)" if seen else ""


def print_run(folder: Run, is_kept: bool = True) -> None:
    results, only_scored = folder.results, folder.only_scores
    rows = _rows(results)
    if rows:
        print_scores(rows, borrowed_weights=only_scored or bool(folder.settings.get("model.init_from")))
    if rows and not folder.fitted:
        print("The model's training has not finished.")
    if overlap := results.get("overlap"):
        fate = "were left out of training" if overlap["left_out"] else "are part of the published split"
        print(f"{len(overlap['training_clips']):,} training clips overlap with validation or test, and {fate}.")
    for name, about in results.get("measures", {}).items():
        print(Measure(name, about["model"]).note(["this model"] if about["own_backbone"] else []))
    if results.get("figures"):
        print("In validation:", ", ".join(f"{name} {value:.3f}" for name, value in results["figures"].items()))
    chose_by_validation = rows and not only_scored and results.get("step") != 0
    if chose_by_validation and not folder.has_test_clips:
        print("There are no test clips. The validation scores chose the checkpoint, so they flatter it.")
    print(f"Run folder: {folder.path}" if is_kept else "This was a rehearsal on a few clips; no run is kept.")

    seconds = folder.record.get("seconds")
    if seconds:
        stages = ", ".join(f"{stage} {duration(each)}" for stage, each in seconds.items())
        print(f"Time: {duration(sum(seconds.values()))} ({stages})")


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
