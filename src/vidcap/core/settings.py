"""A run's settings: the values of its config that can change a result, under dotted keys such as `model.width`."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from vidcap.core.parts import flattened

Settings = dict[str, Any]

# These settings only say how a trained model is scored, so changing one trains nothing.
SEARCH_KEYS = tuple(
    f"model.{key}"
    for key in ("beam_size", "length_penalty", "consensus", "guidance", "match_weight", "ensemble_with", "all_systems")
)

LENGTH_KEYS = ("trainer.max_epochs", "trainer.max_steps")

_WITHOUT_EFFECT = re.compile(
    r"model\.(trust|compile)|data\.(num_workers|eval_batch_size|url|md5)"
    r"|trainer\.(enable_progress_bar|enable_model_summary|log_every_n_steps|logger|profiler|default_root_dir)"
)

# These settings only say where an input is. The input itself is checked by a hash of its content.
_FEATURE_FILES = re.compile(r"data\.features\.[^.]+\.(file|view_files\.\d+)")
_PATHS = re.compile(
    r"data\.(root|captions|train_list)"
    r"|data\.unlabelled\.\d+(\.(root|captions))?"
    r"|model\.(init_from|(ensemble_with|(stages\.\d+\.)?teachers)\.\d+)"
    f"|{_FEATURE_FILES.pattern}"
)


def settings_of(config: Mapping[str, Any]) -> Settings:
    """Return the values of a resolved config that can change a result."""
    settings = {"seed": config["seed_everything"]}
    if "monitor" in config:
        settings["monitor"] = config["monitor"]
    for section in ("model", "data", "optimizer", "lr_scheduler"):
        if config.get(section):
            settings[section] = config[section]["class_path"]
            settings |= {f"{section}.{key}": value for key, value in config[section]["init_args"].items()}
    settings |= {f"trainer.{key}": value for key, value in config.get("trainer", {}).items()}
    return {key: value for key, value in settings.items() if not _WITHOUT_EFFECT.fullmatch(key)}


def without(settings: Settings, keys: Collection[str]) -> Settings:
    return {key: value for key, value in settings.items() if key not in keys}


def paths_of(settings: Settings) -> dict[str, str]:
    """Return the settings that are paths of inputs, as they were written."""
    flat = flattened(settings)
    return {key: value for key, value in flat.items() if _PATHS.fullmatch(key) and isinstance(value, str)}


def places_of(settings: Settings, directory: Path, default_root: Path | None = None) -> dict[str, str]:
    """Return the absolute path of each input, for a command that was typed in `directory`."""
    paths = {key: Path(os.path.expanduser(written)) for key, written in paths_of(settings).items()}
    if default_root:
        paths.setdefault("data.root", default_root)
    root = directory / paths.get("data.root", "")
    places = {}
    for key, path in paths.items():
        starts_at_root = bool(_FEATURE_FILES.fullmatch(key))
        if key == "data.captions":
            starts_at_root = not os.path.exists(directory / path)
        place = os.path.realpath((root if starts_at_root else directory) / path)
        may_be_hub_name = key.startswith("model.") and not os.path.exists(place)
        places[key] = str(path) if may_be_hub_name else place
    return places


def comparable(settings: Settings) -> Settings:
    """Return the settings with every path blanked out, so that moving an input changes nothing."""
    blanked = {}
    for key, value in without(settings, ["data.root"]).items():  # the root may also be left at its default
        blanked[key] = flattened({key: value}) | dict.fromkeys(paths_of({key: value}), "a path")
    return blanked


def differences(first: Settings, second: Settings) -> list[str]:
    """Return the settings that differ between two runs, ignoring where their inputs are."""
    first, second = comparable(first), comparable(second)
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))


def with_canonical_paths(settings: Settings, base: Path) -> Settings:
    """Return the settings with one spelling for each path: links resolved, and relative to `base` if it is inside."""
    canonical, base = {}, base.resolve()
    for key, written in paths_of(settings).items():
        path = Path(os.path.expanduser(written))
        if path.is_absolute() or os.path.exists(path):  # otherwise it is a hub name, or starts at `data.root`
            path = Path(os.path.realpath(path))
            canonical[key] = str(path.relative_to(base) if path.is_relative_to(base) else path)

    def replaced(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: replaced(f"{key}.{name}", item) for name, item in value.items()}
        if isinstance(value, list):
            return [replaced(f"{key}.{index}", item) for index, item in enumerate(value)]
        return canonical.get(key, value)

    return {key: replaced(key, value) for key, value in settings.items()}
