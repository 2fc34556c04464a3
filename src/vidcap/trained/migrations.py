"""Opening the checkpoints and exported models of earlier formats."""

from collections.abc import Mapping
from typing import Any

from vidcap.core.checkpoint_files import FORMAT
from vidcap.core.migrations import allow_rows
from vidcap.errors import check_format, require
from vidcap.trained.training_clips import TrainingClips


def checkpoint_entry(checkpoint: Mapping[str, Any], name: str) -> dict[str, Any]:
    """Its `vidcap` entry in today's format, with the method's `options`."""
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
    return upgraded_entry(entry) | {"options": options}


def upgraded_entry(entry: dict[str, Any]) -> dict[str, Any]:
    """For entries before checkpoint format 3 and export format 2, which record only a captioner's own revision."""
    data = entry["data"]
    if "revisions" in data:
        return entry
    if "init_args" in (entry.get("origin") or {}).get("data", {}):
        allow_rows(entry["origin"]["data"])
    revision = data["tokenizer"].get("revision")
    revisions = {recipe["model"]: revision for recipe in data["recipes"].values() if revision}
    return entry | {"data": data | {"revisions": revisions}}
