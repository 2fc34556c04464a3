"""Opening the run folders of earlier releases. The upgrades happen in memory, and leave the files as they are."""

import copy
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from vidcap.core.files import without_login
from vidcap.core.settings import paths_of, places_of, settings_of

_REMOVED_OPTIONS = {"model": ("closed_form",), "data": ("lighter",)}


# From format 2, which vidcap 0.2.0 wrote


def method_options_from_2(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return a method's options, with each newer option set to the value that keeps the method as it was."""
    options = dict(stored)
    options.pop("fast_grounding", None)  # the checkpoints hold the embeddings that this option made
    if "beam_size" in options:  # a captioning method
        options = {"guidance": 1.0, "match_weight": 0.0, "clip_dropout": 0.0} | options
    if {"temporal_weights", "reward"} <= options.keys():  # SCSSL, or a class derived from it
        options.setdefault("reduction", "sum")
    if options.get("stages"):  # whose entries hold only the options that the user wrote
        options["stages"] = [
            {"reduction": "sum"} | stage if str(stage.get("type")).rpartition(".")[2] == "SCSSL" else stage
            for stage in options["stages"]
        ]
    return options


def config_from_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the method's options, and remove what is now refused: logins in addresses, and Facts without a server."""
    config = copy.deepcopy(stored)
    config["model"]["init_args"] = method_options_from_2(config["model"]["init_args"])
    if url := config["data"]["init_args"].get("url"):
        config["data"]["init_args"]["url"] = without_login(url)
    if measures := config.get("measures"):
        kept = [text for text in measures if "://" in text or text.partition("=")[0].strip().lower() != "facts"]
        config["measures"] = [without_login(text) for text in kept]
    return config


def record_from_2(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade the method's options among the settings, and the note of what W&B has received."""
    settings = {key: value for key, value in stored["settings"].items() if not key.startswith("model.")}
    options = {key.removeprefix("model."): value for key, value in stored["settings"].items() if key not in settings}
    settings |= {f"model.{key}": value for key, value in method_options_from_2(options).items()}
    wandb_steps = dict.fromkeys(("train", "val", "epoch"), stored.get("wandb_step", -1))
    return {"wandb_steps": wandb_steps} | stored | {"settings": settings}


# From format 1, which vidcap 0.1.0 wrote, to format 2


def config_from_1(record: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a config, so that it describes the run that its release really trained."""
    config = copy.deepcopy(stored)
    for section, names in _REMOVED_OPTIONS.items():
        for name in names:
            config[section]["init_args"].pop(name, None)
    _add_appended_flags(config, record["settings"].get("arguments", []))
    allow_rows(config["data"])

    options = config["model"]["init_args"]
    if options.get("reward") == "agreement":  # this reward is gone, so the model opens but trains no further
        options["reward"] = "larger"
        config["trainer"] = config.get("trainer", {}) | {"max_epochs": 0}
    # A given optimiser or scheduler took the place of the model's options, whatever those said.
    if config.get("optimizer"):
        given = config["optimizer"]["init_args"]
        options["learning_rate"] = given.pop("lr", options["learning_rate"])
        options["weight_decay"] = given.pop("weight_decay", 0.0)
    if config.get("optimizer") or config.get("lr_scheduler"):
        options["schedule"] = "constant"
        if "joint_learning_rate" in options:
            options["joint_learning_rate"] = options["learning_rate"]
    return config


def allow_rows(data: dict[str, Any]) -> None:
    """Set `by_row` on each `.npy` feature source, as earlier releases paired its rows with clips by default."""
    for source in (data["init_args"].get("features") or {}).values():
        is_array = isinstance(source, dict) and str(source.get("file")).endswith(".npy")
        if is_array and data["class_path"].endswith("Folder"):
            source["by_row"] = True


def _add_appended_flags(config: dict[str, Any], flags: list[str]) -> None:
    """Apply each `--key+=value` flag, which format 1 kept in the record as typed and left out of the config."""
    for flag in flags:
        key, _, text = flag.removeprefix("--").replace(".init_args", "", 1).partition("+=")
        section, _, name = key.partition(".")
        values = config.setdefault(section, {})
        values = values.get("init_args", values)
        added = yaml.safe_load(text)
        values[name] = [*(values.get(name) or []), *(added if isinstance(added, list) else [added])]


def record_from_1(stored: dict[str, Any], config: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a record. Its settings held only the values that were not defaults, so they are read from the config."""
    old = stored["settings"]
    record = stored | {"settings": settings_of(config)}
    if "decoded" in old:
        record["settings"]["weights"] = old["decoded"]
    elif "checkpoint" in old:  # the run either continued from this checkpoint or only scored it
        has_trained = stored.get("fitted") or "number of processes" in stored.get("inputs", {})
        record["settings"]["checkpoint" if has_trained else "weights"] = old["checkpoint"]
        record.setdefault("fitted", not has_trained)

    directory = Path(next(iter(stored.get("import_path", [])), Path.cwd()))  # the run's working directory
    record.setdefault("places", places_of(record["settings"], directory))
    # Format 1 named other models by their paths. In a study, each seed has its own path.
    models = {path: key for key, path in paths_of(record["settings"]).items() if key.startswith("model.")}
    record["inputs"] = {models.get(name, name): value for name, value in stored.get("inputs", {}).items()}
    models |= {stored["model"]: "weights"} if stored.get("model") else {}
    record["arms_of_models"] = {key: re.sub(r"seed\d+-[0-9a-f]{8}", "", path) for path, key in models.items()}
    return record


def checkpointing_state(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade what `last.ckpt` remembers about the best weights, which was once only their CIDEr."""
    if "monitor" in stored:
        return stored
    best = None if stored["best"] == -math.inf else (stored["best"], -math.inf)
    return {"best": best, "validated_step": None, "monitor": "CIDEr"}
