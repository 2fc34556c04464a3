"""The rule by which `best_folder` trains a small network from scratch, or adapts a pretrained model.

docs/results.md has the measurements behind the rule.
"""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, field

import torch

from vidcap.config.merging import Config
from vidcap.core.batch import Needs
from vidcap.core.devices import default_device
from vidcap.core.parts import import_class
from vidcap.core.progress import quietly
from vidcap.core.settings import SEARCH_KEYS
from vidcap.core.trust import trusting
from vidcap.data_modules.survey import selected_clips
from vidcap.errors import VidcapError
from vidcap.models.architecture import architecture, is_pretrained
from vidcap.text.languages import language_code
from vidcap.text.sentences import are_paragraphs
from vidcap.trained import TrainedModel

FROM_SCRATCH = "grounded_folder"
ADAPTERS = {"shared/adapter_cpu": 0, "shared/adapter_gpu": 7, "shared/adapter_large_gpu": 20}  # GiB of GPU memory
ADAPTER_SOURCE = "tokens"  # the name of their feature source

# Training from scratch needs at least this many clips, and this many captions in all.
MIN_CLIPS, MIN_CAPTIONS = 600, 3000

ADAPTER_PASSES, CAPTIONS_IN_GROUP = 3, 16

_VALIDATION_KEYS = ("model.val_beam_size", "model.report", "model.perplexity_captions")
_MODEL_OPTIONS_OF_BOTH = {*_VALIDATION_KEYS, *SEARCH_KEYS, "model.trust", "model.init_from"}
_DATA_OPTIONS_OF_SMALL_MODEL = {"features", "views", "min_word_count", "subwords", "limit_repeats"}


@dataclass(frozen=True)
class Choice:
    preset: str
    reason: str
    changes: Config = field(default_factory=dict)  # to the preset's settings

    def __str__(self) -> str:
        what = "trains a small network from scratch" if self.preset == FROM_SCRATCH else "adapts a pretrained model"
        return f"best_folder {what} ({self.preset}), because {self.reason}"


def choose_recipe(config: Config, given: Config) -> Choice:
    """Choose a preset. `config` is the experiment that trains from scratch, and `given` holds what the user set."""
    captions = _training_captions(config["data"])
    suits_adapter, of_data = _suited_to_data(captions, config["data"]["init_args"]["language"])
    needs_adapter, of_settings = _required_by_settings(config["model"]["init_args"], config.get("ckpt_path"), given)
    if needs_adapter or (suits_adapter and not of_settings):
        preset, device = _largest_adapter(config["trainer"].get("accelerator", "auto"))
        return Choice(preset, f"{of_settings or of_data}. The model suits {device}", _adapter_settings(captions))
    if suits_adapter and not config["model"]["init_args"]["init_from"]:
        advice = "Expect poor captions, or add model.decoders=[lora] to adapt a pretrained model"
        return Choice(FROM_SCRATCH, f"{of_settings}, although {of_data}. {advice}")
    return Choice(FROM_SCRATCH, of_settings or of_data)


def _required_by_settings(options: Config, ckpt_path: str | None, given: Config) -> tuple[bool, str | None]:
    """Return whether the user's settings require an adapter, and why. The reason is None if they leave the choice."""
    with suppress(VidcapError):  # the run will report a decoder that cannot be built
        if is_pretrained(architecture(0, [], options["decoders"] or [])):
            return True, "model.decoders names an adapter"
    if list((given.get("data") or {}).get("init_args", {}).get("features") or ()) == [ADAPTER_SOURCE]:
        return True, f"data.features.{ADAPTER_SOURCE} is set"
    if option := _option_of_small_model(given):
        return False, f"{option} is set"

    named = [options["init_from"], ckpt_path, *(options["ensemble_with"] or [])]
    for earlier in (each for each in named if each not in (None, "best", "last")):
        with suppress(VidcapError), trusting(options["trust"]):  # a study may not have trained that model yet
            is_adapter = is_pretrained(TrainedModel.load(earlier).architecture)
            return is_adapter, f"it must be the same kind of model as {earlier}"
    return False, None


def _training_captions(section: Config) -> list[list[str]]:
    """Return the captions of each training clip that has a video."""
    try:
        data = import_class(section["class_path"])(**section["init_args"])
        with quietly(logging.WARNING):  # the run itself prints what was read
            selected = selected_clips(data, data.read_clips(), Needs())
    except VidcapError:  # the run will download the data, or report this error
        return []
    return [clip.captions for clip in selected if clip.split == "train" and clip.video]


def _suited_to_data(captions: list[list[str]], language: str) -> tuple[bool, str]:
    """Return whether an adapter suits the training captions better than a small network does, and why."""
    texts = [text for own in captions for text in own]
    if language_code(language) != "en":
        return False, "the pretrained models write English"
    if not texts:
        return False, "no training clip can be read yet"
    if are_paragraphs(texts):
        return True, "the captions are paragraphs"
    size = f"{len(captions):,} training clips with {len(texts):,} captions"
    if len(captions) >= MIN_CLIPS and len(texts) >= MIN_CAPTIONS:
        return False, f"{size} are enough"
    needed = f"{MIN_CLIPS:,} clips and {MIN_CAPTIONS:,} captions"
    return True, f"{size} are too few to train from scratch, which needs {needed}"


def _adapter_settings(captions: list[list[str]]) -> Config:
    """Return the adapter's settings that follow the training captions."""
    texts = [text for own in captions for text in own]
    if not texts:
        return {}
    # An epoch shows a clip once for each group of its captions, and an adapter needs to see a clip about three times.
    groups = math.ceil(len(texts) / len(captions) / CAPTIONS_IN_GROUP)
    epochs = math.ceil(ADAPTER_PASSES / groups)
    settings: Config = {"trainer": {"max_epochs": epochs}, "data": {"captions_per_clip": CAPTIONS_IN_GROUP}}
    if are_paragraphs(texts):
        settings["model"] = {"beam_size": 1}  # beams are slow on paragraphs, and end them early
    return settings


def _option_of_small_model(given: Config) -> str | None:
    """Return the first of the user's settings that was written for the small network, if there is one."""
    model, data = (given.get(section) or {} for section in ("model", "data"))
    names = [key for key in ("optimizer", "lr_scheduler") if given.get(key)]
    names += ["model.class_path"] if "class_path" in model else []
    options = [key for key, value in model.get("init_args", {}).items() if (key, value) != ("compile", None)]
    names += [name for key in options if (name := f"model.{key}") not in _MODEL_OPTIONS_OF_BOTH]
    names += [f"data.{key}" for key in data.get("init_args", {}) if key in _DATA_OPTIONS_OF_SMALL_MODEL]
    return next(iter(names), None)


def _largest_adapter(accelerator: object) -> tuple[str, str]:
    """Return the largest preset that fits the device, and a description of the device."""
    memory, description = 0.0, "a CPU"
    if accelerator != "cpu" and (device := default_device()).type == "cuda":
        memory = torch.cuda.get_device_properties(device).total_memory / 2**30
        description = f"a GPU with {memory:.0f} GiB"
    return [preset for preset, needed in ADAPTERS.items() if memory >= needed][-1], description
