"""Comparing the settings of two runs, in which one file may go by several names. Nothing here imports torch."""

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vidcap.config.experiment import parse_override
from vidcap.config.merging import as_list
from vidcap.core.parts import flattened

Settings = Mapping[str, Any]

LENGTH_KEYS = ("trainer.max_epochs", "trainer.max_steps")

# The settings that only say where an input is. What is there is checked by its content.
_FEATURE_FILES = r"data\.features\.[^.]+\.(file|view_files\.\d+)"
_PATHS = re.compile(
    r"data\.(root|captions|train_list)"
    r"|data\.unlabelled\.\d+(\.(root|captions))?"
    r"|model\.(init_from|(ensemble_with|teachers)\.\d+)"
    f"|{_FEATURE_FILES}"
)


def paths_of(settings: Settings) -> dict[str, str]:
    """The paths among the settings, as they were written."""
    flat = flattened(settings)
    return {key: value for key, value in flat.items() if _PATHS.fullmatch(key) and isinstance(value, str)}


def places_of(settings: Settings, directory: Path, default_root: Path) -> dict[str, str]:
    """Where those paths lead, for a command that was typed in `directory`."""
    paths = {key: Path(os.path.expanduser(written)) for key, written in paths_of(settings).items()}
    root = directory / paths.setdefault("data.root", default_root)
    places = {}
    for key, path in paths.items():
        starts_at_root = bool(re.fullmatch(_FEATURE_FILES, key))
        if key == "data.captions":
            starts_at_root = not os.path.exists(directory / path)
        place = os.path.realpath((root if starts_at_root else directory) / path)
        may_be_hub_name = key.startswith("model.") and not os.path.exists(place)
        places[key] = str(path) if may_be_hub_name else place
    return places


def differences(first: Settings, second: Settings) -> list[str]:
    """The settings that differ in more than where an input is."""
    first, second = _comparable(first), _comparable(second)
    return sorted(key for key in first.keys() | second.keys() if first.get(key) != second.get(key))


def is_shorter(first: Settings, second: Settings) -> bool:
    """Whether the first run is the second one stopped earlier, whichever checkpoint either went on from."""
    changed = [key for key in differences(first, second) if key != "checkpoint"]
    if not changed or not set(changed) <= set(LENGTH_KEYS):
        return False
    return all(length_of(first, key) < length_of(second, key) for key in changed)


def length_of(settings: Settings, key: str) -> float:
    limit = settings.get(key)
    return limit if isinstance(limit, int) and limit >= 0 else math.inf


def _comparable(given: Settings) -> dict[str, Any]:
    settings = dict(given)
    settings.pop("data.root", None)  # which has a default, so that leaving it out is one more way to write it

    # Release 0.1.0 kept `--key+=value` as it was typed.
    for argument in settings.pop("arguments", []):
        key, _, value = argument.removeprefix("--").replace(".init_args", "", 1).partition("+=")
        settings[key] = as_list(settings.get(key)) + as_list(parse_override(f"value={value}")["value"])

    comparable = {}
    for key, value in settings.items():
        paths = paths_of({key: value})
        comparable[key] = flattened({key: value}) | dict.fromkeys(paths, "a path")
    return comparable
