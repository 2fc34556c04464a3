"""The one network of a training run: how it is built from the data, started from a trained model, and restored."""

import bisect
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from vidcap.core.batch import DataInfo, DataSummary, Needs
from vidcap.core.sizes import auto_width
from vidcap.decoding.search import SETTINGS, Search, count_frequencies
from vidcap.errors import require
from vidcap.methods.options import Options
from vidcap.models.architecture import architecture, build_captioner, is_pretrained
from vidcap.models.captioner import frozen_copy, update_average
from vidcap.models.masking import MASKINGS, build_masker
from vidcap.trained import preparation
from vidcap.trained.model import TrainedModel
from vidcap.trained.training_clips import TrainingClips

Build = Callable[[DataInfo], None]  # builds the network's layers, and any that the methods add

log = logging.getLogger(__name__)


class Network:
    """The layers that a run trains, their data, and how far training has got. All stages of a run share one.

    The layers do not exist until `build`, because their sizes depend on the vocabulary and the features.
    """

    data: DataSummary  # set when the data module is ready

    def __init__(self, options: Options) -> None:
        self.options = options
        encoders, decoders = options.encoders or ["global"], options.decoders or ["gru"]
        width = auto_width(1) if options.width == "auto" else options.width  # until `_resolve_width`
        self.architecture = architecture(width, encoders, decoders, options.grounding)
        self.masking = None if options.masking is None else MASKINGS.complete(options.masking)
        self.search = Search(**{key: getattr(options, key) for key in SETTINGS})
        self.seed = torch.initial_seed() % (1 << 32)
        self.is_built = False
        self.run_folder: Path | None = None  # where each stage's last weights are saved; None under a plain Trainer

        # The attributes below are saved in checkpoints.
        self.batches_done = 0
        self.batches_before = 0  # how long the model named by `init_from` was trained
        self.stage_starts = [0]  # the first batch of each stage
        self.chosen = "decoder0"  # the decoder, or the ensemble, whose scores the run reports
        self.diagnostics: dict[str, float] = {}  # such as perplexity, reported beside the scores
        self.trained_on = TrainingClips()

    @property
    def needs(self) -> Needs:
        """What the layers need from the data module, whichever method trains them."""
        reads_captions = self.masking and MASKINGS.class_of(self.masking["type"]).reads_captions
        return Needs(
            sentence_model=self.options.sentence_model if reads_captions else None,
            vocabulary=not is_pretrained(self.architecture),
        )

    @property
    def stage(self) -> int:
        """The index of the stage that the next batch belongs to."""
        return bisect.bisect_right(self.stage_starts, self.batches_done) - 1

    @property
    def is_between_stages(self) -> bool:
        return self.stage > 0 and self.batches_done == self.stage_starts[self.stage]

    # Checking

    def check_plan(self, outline: DataInfo) -> None:
        """Refuse layers that cannot be built, and trained models that do not fit the data or the layers."""
        if self.options.match_weight and not self.architecture["grounding"]:
            log.warning("model.match_weight has no effect on a model without word grounding")
        require(
            not (self.options.compile and is_pretrained(self.architecture)),
            "model.compile cannot be combined with the `lora` decoder; set it to null",
        )
        preparation.check_network(outline, self.architecture, self.masking)
        for source in filter(None, (self.options.init_from, *(self.options.ensemble_with or []))):
            model = TrainedModel.load(source)
            model.check_data(replace(outline, sizes=model.data.sizes))
            if source == self.options.init_from:
                self._resolve_width(model.architecture["width"])
                preparation.source_decoders(model, self.architecture)

    def check_architecture(self, model: TrainedModel) -> None:
        """Refuse a trained model whose layers are not the ones that the options describe."""
        self._resolve_width(model.architecture["width"])
        model.check_architecture(self.architecture)

    def _resolve_width(self, width: int) -> None:
        if self.options.width == "auto":
            self.architecture["width"] = width

    # Building

    def build(self, data: DataInfo) -> dict[str, nn.Module]:
        """Create the layers with random weights, and return them by their names in a checkpoint."""
        self.captioner = build_captioner(data, self.architecture, self.options.dropout)
        self.averaged = frozen_copy(self.captioner) if self.options.average_decay else None
        self.masker = build_masker(self.masking, self.captioner) if self.masking else None
        self.is_built = True
        layers = {"captioner": self.captioner, "averaged": self.averaged, "masker": self.masker}
        return {name: module for name, module in layers.items() if module is not None}

    def initialise(self, build: Build) -> None:
        """Build the layers for a new training, with seeded random weights or with the weights of `init_from`."""
        torch.manual_seed(self.seed)
        if not self.options.init_from:
            self._resolve_width(auto_width(sum(map(len, self.data.references.values()))))
            return build(self.data.info)
        model = TrainedModel.load(self.options.init_from)
        self._resolve_width(model.architecture["width"])
        model.check_data(self.data.info)
        build(preparation.with_model_vocabulary(model, self.data.info))
        preparation.transfer(model, self.captioner, self.architecture)
        self.trained_on, self.batches_before = model.trained_on, model.batches
        has_same_masking = (model.masking, model.sentence_model) == (self.masking, self.needs.sentence_model)
        if self.masker and model.masker and has_same_masking:
            self.masker.load_state_dict(model.masker.state_dict())

    # Training

    def start_training(self) -> None:
        """Record the training clips and their word frequencies. Before the first batch, fit the frozen layers."""
        hashes = {split: TrainingClips.of(clips.values()).hashes for split, clips in self.data.fingerprints.items()}
        none: frozenset[int] = frozenset()
        official = hashes.get("val", none) | hashes.get("test", none) if self.data.is_public else none
        self.trained_on |= TrainingClips((hashes.get("train", none) | hashes.get("unlabelled", none)) - official)
        self.search.frequencies = count_frequencies(self.data.references, self.captioner.tokenizer)
        if self.batches_done == 0:
            torch.manual_seed(self.seed)
            self.diagnostics |= preparation.fit_frozen_parts(
                self.captioner, self.data, encoders=not self.options.init_from
            )
            if self.averaged:
                self.averaged.load_state_dict(self.captioner.state_dict())

    def update_average(self) -> None:
        if self.averaged:
            update_average(self.averaged, self.captioner, self.options.average_decay, self.batches_done)

    # Saving and restoring

    def trained_model(self, name: str) -> TrainedModel:
        """Return the network as a `TrainedModel` that shares its weights, or their moving average if there is one."""
        require(self.is_built, "the model has no weights; fit it first, or pass --ckpt_path")
        captioner = self.averaged or self.captioner
        model = TrainedModel(
            name=name,
            data=captioner.data,
            architecture=self.architecture,
            weights=captioner.state_dict(),
            search=self.search,
            chosen=self.chosen,
            trained_on=self.trained_on,
            batches=self.batches_before + self.batches_done,
            masker=self.masker,
        )
        model.captioner = captioner
        return model

    def entry(self) -> dict[str, Any]:
        """Return the network's part of a checkpoint's `vidcap` entry. Lightning saves the weights."""
        return self.trained_model("the network").entry() | {
            "directory": str(Path.cwd()),  # where the relative paths of local backbones start
            "masking": self.masking,
            "sentence_model": self.needs.sentence_model,
            "figures": self.diagnostics,
            "batches_done": self.batches_done,
            "batches_before": self.batches_before,
            "stage_starts": self.stage_starts,
        }

    def restore(self, model: TrainedModel, entry: dict[str, Any], build: Build) -> None:
        """Build the layers of a checkpoint's model, and take over its progress. Lightning then loads the weights."""
        self.check_architecture(model)
        if hasattr(self, "data"):
            model.check_data(self.data.info)
        build(model.data)
        model.check_weights(self.captioner)
        self.batches_done, self.batches_before = entry["batches_done"], entry["batches_before"]
        self.stage_starts, self.chosen = entry["stage_starts"], entry["chosen"]
        self.diagnostics, self.trained_on = model.figures, model.trained_on
        self.search.frequencies = model.search.frequencies
