"""What a method has beside its objective: a network that is built from the data, validated, saved and loaded."""

import sys
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import pytorch_lightning as pl
import torch

from vidcap.core.batch import Batch, DataInfo, DataSummary, Needs
from vidcap.core.checkpoint_files import FORMAT, read_checkpoint
from vidcap.core.parts import import_class
from vidcap.core.run import find_checkpoint
from vidcap.core.sizes import auto_width
from vidcap.decoding.search import Search, count_frequencies
from vidcap.errors import require
from vidcap.features.sources import check_same_features
from vidcap.methods.evaluation import Evaluation
from vidcap.methods.options import Options
from vidcap.models.architecture import architecture, build_captioner, is_pretrained
from vidcap.models.captioner import frozen_copy
from vidcap.models.masking import MASKINGS, build_masker
from vidcap.trained import preparation
from vidcap.trained.migrations import checkpoint_entry
from vidcap.trained.model import TrainedModel
from vidcap.trained.training_clips import TrainingClips


class NetworkModule(pl.LightningModule):
    """It has no layers until it has seen the data."""

    options_class: ClassVar[type] = Options
    fits_references: ClassVar[bool] = True  # whether a lower perplexity of held-out captions means a better model
    data: DataSummary

    def __init__(self, **kwargs: Any) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.options = options = Options(**kwargs)
        encoders, decoders = options.encoders or ["global"], options.decoders or ["gru"]
        width = auto_width(1) if options.width == "auto" else options.width  # until `_take_width`
        self.architecture = architecture(width, encoders, decoders, options.grounding)
        self.masking = None if options.masking is None else MASKINGS.complete(options.masking)
        self.search = Search(options.beam_size, options.length_penalty, options.consensus)
        self.seed = torch.initial_seed() % (1 << 32)
        self.is_built = False

        # Progress, which checkpoints keep
        self.batches_done = 0
        self.batches_before = 0  # those of the checkpoint that training started from
        self.chosen = "decoder0"  # the system whose scores are the run's
        self.diagnostics: dict[str, float] = {}  # such as perplexity, reported beside the scores
        self.trained_on = TrainingClips()

    # What a method may add to

    @property
    def needs(self) -> Needs:
        """What its batches must hold."""
        reads_captions = self.masking and MASKINGS.class_of(self.masking["type"]).reads_captions
        return Needs(
            sentence_model=self.options.sentence_model if reads_captions else None,
            vocabulary=not is_pretrained(self.architecture),
        )

    def build(self, data: DataInfo) -> None:
        """Create the layers, now that the vocabulary and features are known."""
        self.captioner = build_captioner(data, self.architecture, self.options.dropout)
        self.averaged = frozen_copy(self.captioner) if self.options.average_decay else None
        self.masker = build_masker(self.masking, self.captioner) if self.masking else None
        self.is_built = True

    def check_plan(self, outline: DataInfo, max_epochs: int | None) -> None:
        """Refuse what is bound to fail, before features are extracted. The sizes in `outline` are made up."""
        preparation.check_network(outline, self.architecture, self.masking)
        for source in filter(None, (self.options.init_from, *(self.options.ensemble_with or []))):
            model = TrainedModel.load(source, self.options.trust)
            model.check_data(replace(outline, sizes=model.data.sizes))
            if source == self.options.init_from:
                self._take_width(model.architecture["width"])
                preparation.source_decoders(model, self.architecture)

    # Starting

    def configure_callbacks(self) -> list[pl.Callback]:
        Evaluation.of(self.trainer)
        return []

    def start(self, stage: str) -> None:
        """`Evaluation` calls it when the data are ready, before any other callback may copy the network."""
        self.data = cast(Any, self.trainer).datamodule.summary()
        if self.is_built:
            check_same_features(self.captioner.data.recipes, self.data.info.recipes, "the model", "the data")
        elif stage == "fit":
            self.build_for_training()
        if self.is_built:
            self._start_batches()

    def build_for_training(self) -> None:
        torch.manual_seed(self.seed)
        if not self.options.init_from:
            self._take_width(auto_width(sum(map(len, self.data.references.values()))))
            return self.build(self.data.info)
        model = TrainedModel.load(self.options.init_from, self.options.trust)
        self._take_width(model.architecture["width"])
        model.check_data(self.data.info)
        self.build(preparation.extended(model, self.data.info))
        preparation.transfer(model, self.captioner, self.architecture)
        self.trained_on, self.batches_before = model.trained_on, model.batches
        if self.masker and model.masker and (model.masking, model.sentence_model) == self._masking:
            self.masker.load_state_dict(model.masker.state_dict())

    def check_architecture(self, model: TrainedModel) -> None:
        """Refuse a trained model whose layers are not those that the options describe."""
        self._take_width(model.architecture["width"])
        model.check_architecture(self.architecture)

    def _take_width(self, width: int) -> None:
        if self.options.width == "auto":
            self.architecture["width"] = width

    @property
    def _masking(self) -> tuple[dict[str, Any] | None, str | None]:
        return self.masking, self.needs.sentence_model

    def _start_batches(self) -> None:
        cast(Any, self.trainer).datamodule.start_batches(self.captioner.tokenizer, self.batches_done)

    def on_fit_start(self) -> None:
        hashes = {split: TrainingClips.of(clips.values()).hashes for split, clips in self.data.fingerprints.items()}
        none: frozenset[int] = frozenset()
        official = hashes.get("val", none) | hashes.get("test", none) if self.data.is_public else none
        self.trained_on |= TrainingClips((hashes.get("train", none) | hashes.get("unlabelled", none)) - official)
        self.search.frequencies = count_frequencies(self.data.references, self.captioner.tokenizer)
        if self.batches_done == 0:
            torch.manual_seed(self.seed)
            self.diagnostics |= preparation.fit_frozen_parts(
                self.captioner, self.data, encoders=not self.options.init_from, fast=self.options.fast_grounding
            )
            if self.averaged:
                self.averaged.load_state_dict(self.captioner.state_dict())

    # Lightning's loops need these steps, but the work is `Evaluation`'s.

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        pass

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        pass

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, str]:
        return Evaluation.of(self.trainer).evaluator.caption(batch.clips)

    # Checkpoints

    def trained_model(self) -> TrainedModel:
        """The model as it stands, with the weights that are validated."""
        require(self.is_built, "the model has no weights; fit it first, or pass --ckpt_path")
        captioner = self.averaged or self.captioner
        model = TrainedModel(
            name=type(self).__name__,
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

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["vidcap"] = self.trained_model().entry() | {
            "format": FORMAT,
            "method": f"{type(self).__module__}.{type(self).__qualname__}",
            "masking": self.masking,
            "sentence_model": self.needs.sentence_model,
            "figures": self.diagnostics,
            "batches_done": self.batches_done,
            "batches_before": self.batches_before,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        attached = hasattr(self, "data")
        model = TrainedModel.from_checkpoint(checkpoint, str(self.trainer.ckpt_path if attached else "the checkpoint"))
        self.check_architecture(model)
        if attached:
            model.check_data(self.data.info)
        self.build(model.data)
        model.check_weights(self.captioner)

        entry = checkpoint["vidcap"]
        self.batches_done, self.batches_before = entry["batches_done"], entry["batches_before"]
        self.chosen, self.diagnostics, self.trained_on = entry["chosen"], model.figures, model.trained_on
        self.search.frequencies = model.search.frequencies
        if attached:
            self._start_batches()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **options: Any) -> Self:  # type: ignore[override]
        """Rebuild the method that wrote a checkpoint or run folder, with `options` in place of its own.

        A method from outside vidcap must have been imported already, unless `trust` is true.
        """
        content, trust = read_checkpoint(find_checkpoint(checkpoint_path)), options.get("trust", False)
        TrainedModel.load(checkpoint_path, trust)  # refuses someone else's layers
        entry = checkpoint_entry(content, str(checkpoint_path))
        path, stages = entry["method"], entry["options"].get("stages") or []
        for name in (path, *(str(stage.get("type")) for stage in stages)):
            require(
                trust or name.startswith("vidcap.") or name.rpartition(".")[0] in ("", *sys.modules),
                f"{checkpoint_path} would import and run {name}; import it yourself, or pass trust=True",
            )
        method = import_class(path)
        require(issubclass(method, cls), f"{checkpoint_path} was written by {path}, which is no {cls.__name__}")
        module = method(**entry["options"] | {"trust": trust} | options)
        module.on_load_checkpoint(content)
        module.load_state_dict(content["state_dict"])
        return module.to(map_location or "cpu")
