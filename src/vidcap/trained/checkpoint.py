"""The `vidcap` entry of a Lightning checkpoint, which describes its model."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from vidcap.core.checkpoint_files import FORMAT
from vidcap.errors import check_format, require
from vidcap.models.masking import MASKINGS
from vidcap.trained.training_clips import TrainingClips


def model_entry(checkpoint: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The entry in today's format, whichever it was written in."""
    entry = dict(checkpoint.get("vidcap", {}))
    check_format(name, entry.get("format"), FORMAT)
    require("architecture" in entry, f"{name}: holds no captioning model")
    if entry["format"] < 2:
        entry["trained_on"] = TrainingClips(complete=False).state()
        entry["batches"] = entry["batches_before"] + entry["batches_done"]
        entry["data"] = entry["data"] | {"tokenizer": {"type": "words", "version": 1}}
    return entry


def weights_of(checkpoint: Mapping[str, Any], part: str) -> dict[str, Tensor]:
    prefix = f"{part}."
    return {
        key.removeprefix(prefix): value for key, value in checkpoint["state_dict"].items() if key.startswith(prefix)
    }


def captioner_weights(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    """Those that were validated: the moving average, if the run kept one."""
    averaged = weights_of(checkpoint, "averaged")
    if averaged or checkpoint.get("hyper_parameters", {}).get("average_decay"):
        return averaged
    return weights_of(checkpoint, "captioner")


def masker_weights(
    checkpoint: Mapping[str, Any], masking: dict[str, Any] | None, sentence_model: str | None
) -> dict[str, Tensor] | None:
    """None unless the checkpoint's frame masking is this very one."""
    entry = checkpoint["vidcap"]
    saved = entry["masking"] and MASKINGS.complete(entry["masking"])
    return weights_of(checkpoint, "masker") if (saved, entry["sentence_model"]) == (masking, sentence_model) else None
