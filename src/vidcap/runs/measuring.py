"""A run's optional measures, which are added to its results once it has been scored."""

from pathlib import Path
from typing import Any

from vidcap.config.yaml_files import read_yaml
from vidcap.core.clip import Clip
from vidcap.core.files import read_own_json, write_json
from vidcap.evaluation.measures import parse_measures
from vidcap.readers.ids import without_suffix
from vidcap.readers.predictions import read_predictions, read_references
from vidcap.runs.folder import RunFolder
from vidcap.runs.settings import flattened


def add_measures(folder: RunFolder, names: list[str] | None) -> None:
    """For the run's own captions of the test clips, or of the validation clips if it has no others."""
    results = folder.results
    split = next((split for split in ("test", "val") if split in results), None)
    if not (names and split):
        return

    clips = scored_clips(folder, split)
    references = {clip.id: clip.captions for clip in clips}
    captions = read_predictions(folder.split_file(split, "predictions"), references, folder.path)
    for measure in parse_measures(names, results["language"]):
        about = {"model": measure.model, "own_backbone": measure.model in backbones_of(folder)}
        known = results.setdefault("measures", {})
        if known.get(measure.name) != about or measure.name not in results[split]:
            results.get("val", {}).pop(measure.name, None)  # which may be by another model
            results[split][measure.name] = float(measure.by_clip([captions], clips).mean())
            known[measure.name] = about
            write_json(folder.path / "results.json", results)


def scored_clips(folder: RunFolder, split: str) -> list[Clip]:
    """With their references, and their videos where the run had them, in the order of their ids."""
    details = clip_details(folder, split)
    clips = []
    for name, references in sorted(read_references(folder.split_file(split, "references")).items()):
        known = details.get(name, {})
        clip = Clip(name, split, references, category=known.get("category"))
        if known.get("video") and Path(known["video"]).exists():
            clip.video = Path(known["video"])
        if known.get("segment"):
            clip.segment = known["segment"][0], known["segment"][1]
        clips.append(clip)
    return clips


def clip_details(folder: RunFolder, split: str) -> dict[str, dict[str, Any]]:
    """What the run wrote about each clip, under the name that its references are read by."""
    file = folder.split_file(split, "clips")
    return {without_suffix(clip): known for clip, known in (read_own_json(file) if file.exists() else {}).items()}


def backbones_of(folder: RunFolder) -> set[str]:
    """The pretrained models that the run's captioner is built on."""
    from vidcap.features.sources import make_recipes

    config = read_yaml(folder.path / "config.yaml")
    model, data = config["model"]["init_args"], config["data"]["init_args"]
    sources = {name: spec for name, spec in (data.get("features") or {"appearance": "image"}).items() if spec}
    models = {value for key, value in flattened(make_recipes(sources, 1)).items() if key.endswith(".model")}
    if model.get("masking"):
        models.add(model["sentence_model"])
    return models
