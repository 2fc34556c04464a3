"""An exported model's folder: `config.json` for its plain values, and `model.safetensors` for its tensors."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from vidcap.core.files import read_own_json, replacing, write_json
from vidcap.errors import VidcapError, check_format, require

FORMAT = 1
CONFIG = "config.json"
TENSORS = "model.safetensors"
WEIGHTS = "captioner."


def is_exported(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and "vidcap" in read_own_json(folder / CONFIG)


def write_export(folder: Path, entry: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
    """`entry` is as in a checkpoint. The config comes last, so a folder that has one is whole."""
    config = copy.deepcopy(dict(entry))
    tensors = {WEIGHTS + key: value.detach().cpu().contiguous().clone() for key, value in weights.items()}
    tensors["trained_on"] = config["trained_on"].pop("hashes")
    if "frequencies" in config["search"]:
        text, tensors["frequencies.counts"], config["search"]["clips"] = config["search"].pop("frequencies")
        tensors["frequencies.grams"] = torch.tensor(np.frombuffer(text.encode(), np.uint8))
    (folder / CONFIG).unlink(missing_ok=True)
    with replacing(folder / TENSORS) as temporary:
        temporary.write_bytes(save(tensors))
    write_json(folder / CONFIG, {"vidcap": {"format": FORMAT}, **config})


def read_export(folder: Path, name: str, trust: bool) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The entry and the weights. Nothing is imported until the class paths have been checked."""
    entry = read_own_json(folder / CONFIG)
    check_format(name, entry.pop("vidcap").get("format"), FORMAT)
    foreign = sorted({path for path in _class_paths(entry) if not path.startswith("vidcap.")})
    require(
        trust or not foreign,
        f"{name} would import and run {', '.join(foreign)}, which is not part of vidcap; if you trust that code, make "
        "it importable and pass --trust (in Python, trust=True; in an experiment, model.trust=true)",
    )
    try:
        tensors = load_file(folder / TENSORS)
    except (OSError, safetensors.SafetensorError) as error:
        raise VidcapError(f"{name}: cannot read {TENSORS}: {error}") from error
    entry["trained_on"]["hashes"] = tensors["trained_on"]
    if "clips" in entry["search"]:
        text = tensors["frequencies.grams"].numpy().tobytes().decode()
        entry["search"]["frequencies"] = [text, tensors["frequencies.counts"], entry["search"].pop("clips")]
    return entry, {key.removeprefix(WEIGHTS): value for key, value in tensors.items() if key.startswith(WEIGHTS)}


def _class_paths(entry: Mapping[str, Any]) -> Iterator[str]:
    """Of every part that loading the model, or computing its features, would build."""
    layers = entry["architecture"]
    recipes = list(entry["data"]["recipes"].values())
    for recipe in recipes:
        if "parent" in recipe:
            recipes.append(recipe["parent"])
    for spec in (*layers["encoders"], *layers["decoders"], *recipes):
        kind = spec if isinstance(spec, str) else spec["type"]
        if "." in kind:
            yield kind
