"""Opening the checkpoints and exported models of earlier formats."""

from collections.abc import Mapping
from typing import Any

from vidcap.core.checkpoint_files import FORMAT
from vidcap.core.migrations import allow_rows, method_options_from_2
from vidcap.decoding.search import NEUTRAL
from vidcap.errors import check_format, require
from vidcap.trained.training_clips import TrainingClips


def checkpoint_entry(checkpoint: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Return a checkpoint's `vidcap` entry in the current format, with the method's arguments under `options`."""
    entry = dict(checkpoint.get("vidcap", {}))
    check_format(name, entry.get("format"), FORMAT)
    require("architecture" in entry, f"{name}: holds no captioning model")
    options = {key: value for key, value in checkpoint.get("hyper_parameters", {}).items() if key[0] != "_"}
    if entry["format"] < 2:
        entry["trained_on"] = TrainingClips(complete=False).state()
        entry["batches"] = entry["batches_before"] + entry["batches_done"]
        entry["data"] = entry["data"] | {"tokenizer": {"type": "words", "version": 1}}
    if entry["format"] < 3:
        options.pop("closed_form", None)
        if options.get("reward") == "agreement":
            options["reward"] = "larger"
    if entry["format"] < 4:
        options = method_options_from_2(options)
        starts = entry.setdefault("stage_starts", [0])
        entry |= {"stage_methods": _stage_methods(entry["method"], options, len(starts)), "planned_batches": None}
    return upgraded_entry(entry) | {"options": options}


def _stage_methods(method: str, options: Mapping[str, Any], count: int) -> list[str]:
    """Work out the methods of a run's `count` stages, for a checkpoint that records only where each stage starts."""
    has_warmup = count > 1 and bool(options.get("warmup_epochs") or options.get("warmup_steps"))
    own = ["vidcap.methods.supervised.Supervised"] * has_warmup + [method]
    listed = options.get("stages") or []
    # Any stages that were skipped are the ones that asked for the most captions.
    by_captions = sorted(range(len(listed)), key=lambda index: listed[index].get("min_captions", 0))
    names = [listed[index]["type"] for index in sorted(by_captions[: count - len(own)])]
    return own + [name if "." in name else f"vidcap.methods.{name}" for name in names]


def upgraded_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the part of an entry that checkpoints and exports share."""
    entry = entry | {"search": NEUTRAL | entry["search"]}  # earlier formats lack these settings
    data = entry["data"]
    if "revisions" in data:
        return entry
    # Before checkpoint format 3 and export format 2, only a pretrained captioner's own revision was recorded.
    if "init_args" in (entry.get("origin") or {}).get("data", {}):
        allow_rows(entry["origin"]["data"])
    revision = data["tokenizer"].get("revision")
    revisions = {recipe["model"]: revision for recipe in data["recipes"].values() if revision}
    return entry | {"data": data | {"revisions": revisions}}
