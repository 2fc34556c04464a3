"""What every method shares: it builds a network, steps on `objective`, and hands the rest to other parts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self, cast

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from vidcap.core.batch import Batch, Captions, Clips, DataInfo, DataSummary, Needs
from vidcap.core.checkpoint_files import FORMAT, find_checkpoint, read_checkpoint
from vidcap.core.parts import Spec, import_class
from vidcap.decoding.search import Search, count_frequencies
from vidcap.errors import require, require_at_least, require_share
from vidcap.evaluation.evaluator import SPLIT_METRICS, Evaluator, Outcome
from vidcap.evaluation.masks import mask_accuracy
from vidcap.evaluation.perplexity import Perplexity
from vidcap.features.sources import check_same_features
from vidcap.losses.cross_entropy import cross_entropy
from vidcap.methods.finite import FiniteCheck
from vidcap.methods.schedule import Rates, cosine, planned_batches
from vidcap.models.architecture import architecture, build_captioner, is_pretrained
from vidcap.models.captioner import frozen_copy, update_average
from vidcap.models.decoder import Memory
from vidcap.models.encoder import join
from vidcap.models.masking import MASKINGS, Mask
from vidcap.text.tokenizer import Tokenizer
from vidcap.trained import preparation, transfer
from vidcap.trained.checkpoint import masker_weights
from vidcap.trained.model import ENSEMBLE, TrainedModel
from vidcap.trained.training_clips import TrainingClips

CHECK_FINITE_EVERY = 20  # steps; a check waits for the device

Terms = dict[str, Tensor]


class CaptionModule(pl.LightningModule):
    """Base class of the methods.

    Args:
        width: Of the word embedding, the encoded frames and the decoders.
        dropout: On frames, words and decoder outputs.
        encoders: Any of `global`, `semantic` and `local`, or class paths. By default, `global`.
        decoders: Any of `gru`, `lstm` and `transformer`, or class paths; or `lora`, an adapter on a pretrained
            vision-language model. By default, one GRU.
        grounding: A source from an image-text model, such as `appearance`. Favours words that it sees in the clip.
        masking: Frame masking in training: `hard`, `soft` or `random`.
        sentence_model: The frozen BERT that embeds captions for `hard` and `soft` masking.
        learning_rate: Of Adam.
        schedule: `cosine` lowers the learning rate to zero over the run.
        weight_decay: Decoupled, as in AdamW.
        label_smoothing: Of the cross-entropy.
        average_decay: Above 0, validate and test a moving average of the weights with this decay a step.
        beam_size: 1 is greedy search.
        length_penalty: Beam search ranks captions by log-probability / length to this power.
        consensus: Above 0, once training is over, choose the caption that agrees best with this many samples.
        report: Whose scores are the run's: the decoder that is best on validation, or the ensemble.
        ensemble_with: Other runs or exported models, whose decoders join the ensemble once training is over.
        init_from: A run, checkpoint or exported model to start from. Its vocabulary gains the new data's words.
        trust: Let those exported models name classes from outside vidcap.
        all_systems: Score every decoder and the ensemble. False saves time by scoring only the one that is reported.
        perplexity_captions: Measure validation perplexity on this many captions of each clip. By default, on all.
        fast_grounding: Embed the vocabulary for `grounding` several times faster, and slightly less exactly.
    """

    def __init__(
        self,
        width: int = 512,
        dropout: float = 0.3,
        encoders: list[Spec] | None = None,
        decoders: list[Spec] | None = None,
        grounding: str | None = None,
        masking: Spec | None = None,
        sentence_model: str = "google-bert/bert-base-uncased",
        learning_rate: float = 5e-4,
        schedule: Literal["constant", "cosine"] = "constant",
        weight_decay: float = 0.0,
        label_smoothing: float = 0.0,
        average_decay: float = 0.0,
        beam_size: int = 5,
        length_penalty: float = 1.0,
        consensus: int = 0,
        report: Literal["best_decoder", "ensemble"] = "best_decoder",
        ensemble_with: list[str] | None = None,
        init_from: str | None = None,
        trust: bool = False,
        all_systems: bool = True,
        perplexity_captions: int | None = None,
        fast_grounding: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_at_least(1, width=width, perplexity_captions=perplexity_captions)
        require_at_least(0, learning_rate=learning_rate, weight_decay=weight_decay)
        require_share(dropout=dropout, label_smoothing=label_smoothing, average_decay=average_decay)

        # The network
        self.architecture = architecture(width, encoders or ["global"], decoders or ["gru"], grounding)
        self.dropout, self.fast_grounding = dropout, fast_grounding
        self.masking = None if masking is None else MASKINGS.complete(masking)
        self.sentence_model = sentence_model
        self.init_from, self.trust = init_from, trust

        # Optimisation
        self.learning_rate, self.schedule, self.weight_decay = learning_rate, schedule, weight_decay
        self.label_smoothing, self.average_decay = label_smoothing, average_decay
        self.seed = torch.initial_seed() % (1 << 32)

        # Evaluation
        self.search = Search(beam_size, length_penalty, consensus)
        self.report, self.ensemble_with = report, ensemble_with or []
        self.all_systems, self.perplexity_captions = all_systems, perplexity_captions

        # Progress, which checkpoints keep
        self.batches_done = 0
        self.batches_before = 0  # those of the checkpoint that training started from
        self.chosen = "decoder0"  # the system whose scores are the run's
        self.diagnostics: dict[str, float] = {}  # such as perplexity, reported beside the scores
        self.trained_on = TrainingClips()

        self.outcome: Outcome | None = None  # of the last validation or test
        self._finite = FiniteCheck()
        self._own_optimizer: torch.optim.Optimizer | None = None
        self._built = False

    # What a method defines

    def objective(self, batch: Batch) -> Terms:
        """The `loss` of a batch, and any other scalars to log."""
        raise NotImplementedError

    @property
    def needs(self) -> Needs:
        """What its batches must hold."""
        reads_captions = self.masking and MASKINGS.class_of(self.masking["type"]).reads_captions
        return Needs(
            sentence_model=self.sentence_model if reads_captions else None,
            vocabulary=not is_pretrained(self.architecture),
        )

    @property
    def other_models(self) -> list[str]:
        """Those that it reads. A run is refused if one of them has changed since it began."""
        return [source for source in (self.init_from, *self.ensemble_with) if source]

    def build(self, data: DataInfo) -> None:
        """Create the layers, now that the vocabulary and features are known."""
        self.captioner = build_captioner(data, self.architecture, self.dropout)
        self.averaged = frozen_copy(self.captioner) if self.average_decay else None
        self.masker = None
        if self.masking:
            frame_size = sum(encoder.size for encoder in self.captioner.encoders)
            self.masker = MASKINGS.build(self.masking, frame_size=frame_size, sentence_size=data.sentence_size)
        self._built = True

    def check_plan(self, outline: DataInfo, max_epochs: int | None) -> None:
        """Refuse what is bound to fail, before features are extracted. The sizes in `outline` are made up."""
        preparation.check_network(outline, self.architecture, self.masking)
        for source in filter(None, (self.init_from, *self.ensemble_with)):
            model = TrainedModel.load(source, self.trust)
            model.check_data(replace(outline, sizes=model.data.sizes))
            if source == self.init_from:
                transfer.source_decoders(model, self.architecture)

    def current_learning_rate(self) -> float:
        return self.learning_rate * self.decay(self.batches_done / self.total_batches)

    def scheduled_options(self) -> list[str]:
        """The options that make the learning rate change, for a warning when the optimiser is not ours."""
        return ["model.schedule"] if self.schedule != "constant" else []

    def after_update(self) -> None:
        if self.averaged:
            update_average(self.averaged, self.captioner, self.average_decay, self.batches_done)

    # What a method may use

    data: DataSummary

    @property
    def vocabulary(self) -> Tokenizer:
        return self.captioner.tokenizer

    @property
    def total_batches(self) -> int:
        return planned_batches(self.trainer, self.batches_done, must_end=self.schedule != "constant")

    def decay(self, progress: float) -> float:
        return cosine(progress) if self.schedule == "cosine" else 1.0

    def encode(self, clips: Clips, captions: Captions) -> tuple[Memory, Mask]:
        """Encode the clips, and mask frames for each caption as the plain view suggests."""
        descriptions = self.captioner.describe(clips)
        mask = Mask()
        if self.masker:
            plain = join([description[:, 0] for description in descriptions])
            mask = self.masker(plain.detach(), captions)
        return Memory(self.captioner.project(descriptions, clips), masked=mask.masked, scale=mask.scale), mask

    watch = encode  # its released name

    def cross_entropy(self, memory: Memory, captions: Captions) -> Tensor:
        """Of the first view: summed over tokens and decoders, averaged over captions."""
        logits = self.captioner(memory, captions)
        return cross_entropy(logits, captions.targets, self.label_smoothing) / len(captions)

    def trained_model(self) -> TrainedModel:
        """The model as it stands, with the weights that are validated."""
        weights = (self.averaged or self.captioner).state_dict()
        parts = self.captioner.data, self.architecture, weights, self.search, self.chosen, self.trained_on
        return TrainedModel(type(self).__name__, *parts, batches=self.batches_before + self.batches_done)

    # Starting

    def setup(self, stage: str) -> None:
        self.data = cast(Any, self.trainer).datamodule.summary()
        if self._built:
            check_same_features(self.captioner.data.recipes, self.data.info.recipes, "the model", "the data")
        elif stage == "fit":
            torch.manual_seed(self.seed)
            if self.init_from:
                self._start_from(TrainedModel.load(self.init_from, self.trust))
            else:
                self.build(self.data.info)
        if self._built:
            self._start_batches()

    def _start_from(self, model: TrainedModel) -> None:
        model.check_data(self.data.info)
        self.build(transfer.extended(model, self.data.info))
        transfer.transfer(model, self.captioner, self.architecture)
        self.trained_on, self.batches_before = model.trained_on, model.batches
        if self.masker and model.path and model.path.is_file():
            weights = masker_weights(read_checkpoint(model.path), self.masking, self.needs.sentence_model)
            if weights is not None:
                self.masker.load_state_dict(weights)

    @property
    def _has_trainer(self) -> bool:
        try:
            return self.trainer is not None
        except RuntimeError:
            return False

    def _start_batches(self) -> None:
        cast(Any, self.trainer).datamodule.start_batches(self.captioner.tokenizer, self.batches_done)

    def on_fit_start(self) -> None:
        self._rates = Rates(self.trainer, self._own_optimizer, self.learning_rate, self.scheduled_options())
        for split in ("train", "unlabelled"):
            self.trained_on |= TrainingClips.of(self.data.fingerprints.get(split, {}).values())
        self.search.frequencies = count_frequencies(self.data.references, self.captioner.tokenizer)
        if self.batches_done == 0:
            torch.manual_seed(self.seed)
            self.diagnostics |= preparation.fit_frozen_parts(
                self.captioner, self.data, encoders=not self.init_from, fast=self.fast_grounding
            )
            if self.averaged:
                self.averaged.load_state_dict(self.captioner.state_dict())

    # Training

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimiser.
        clips_mixed = self._has_trainer and self.trainer.gradient_clip_val and "mixed" in self.trainer.precision
        fused = self.device.type in ("cpu", "cuda") and not clips_mixed
        self._own_optimizer = torch.optim.AdamW(
            parameters, self.learning_rate, weight_decay=self.weight_decay, fused=fused or None
        )
        return self._own_optimizer

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # A step's random numbers and learning rate follow from its number, so a resumed run repeats them.
        entropy = np.random.SeedSequence([self.seed, self.batches_done, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self._rates.set(self.current_learning_rate())

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        terms = self.objective(batch)
        self.batches_done += 1
        detached = {name: value.detach().float() for name, value in terms.items()}
        self._finite.see(detached)
        if self.batches_done % CHECK_FINITE_EVERY == 0:
            self._finite.check()
        for name, value in detached.items():
            self.log(f"train/{name}", value, batch_size=1, prog_bar=name == "loss")
        return terms["loss"]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.after_update()

    # Evaluation, which is the Evaluator's work

    def _start_evaluating(self, metrics: tuple[str, ...], perplexity: bool = False) -> None:
        """While fitting, validation is by beam search and chooses the decoder. Afterwards the choice is kept."""
        require(self._built, "the model has no weights; fit it first, or pass --ckpt_path")
        self._finite.check()
        fitting = self.trainer.state.fn == "fit"
        captioner = self.averaged or self.captioner
        partners = [] if fitting else [TrainedModel.load(source, self.trust) for source in self.ensemble_with]
        for partner in partners:
            partner.check_data(self.data.info)
        chosen = None if fitting else self.chosen
        self.evaluator = Evaluator(
            captioner,
            replace(self.search, consensus=0) if fitting else self.search,
            chosen=ENSEMBLE if self.report == ENSEMBLE else chosen,
            metrics=("CIDEr",) if fitting else metrics,
            partners=partners,
            all_systems=self.all_systems,
            perplexity=Perplexity(captioner, self.perplexity_captions) if perplexity else None,
        )
        self._mask_accuracies: list[Tensor] = []

    def on_validation_start(self) -> None:
        self._start_evaluating(SPLIT_METRICS["val"], perplexity=True)

    def on_test_start(self) -> None:
        self._start_evaluating(SPLIT_METRICS["test"])

    def on_predict_start(self) -> None:
        self._start_evaluating(())

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluator.update(batch)
        if self.masker and batch.captions is not None and batch.captions.described is not None:
            _, mask = self.encode(batch.clips, batch.captions)
            self._mask_accuracies.append(torch.stack(mask_accuracy(mask, batch.captions.described), 1))

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluator.update(batch)

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, str]:
        system = self.evaluator.chosen or self.chosen
        captions = self.evaluator.caption(batch.clips, [system])[system]
        return dict(zip(batch.clips.ids, captions, strict=True))

    def on_validation_epoch_end(self) -> None:
        if self._mask_accuracies:
            accuracy, chance = torch.cat(self._mask_accuracies).mean(0).tolist()
            self.diagnostics |= {"mask_accuracy": accuracy, "mask_chance": chance}
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        self.outcome = outcome = self.evaluator.compute()
        self.chosen = outcome.chosen
        values = dict(outcome.scores[self.chosen])
        for system, scores in outcome.scores.items():
            values |= {f"{system}/{name}": score for name, score in scores.items()}
        if outcome.perplexity is not None:
            self.diagnostics["perplexity"] = outcome.perplexity
            values |= self.diagnostics
        fitting = self.trainer.state.fn == "fit"
        for name, value in values.items():
            self.log(f"{split}/{name}", value, prog_bar=name == "CIDEr", logger=fitting, sync_dist=True)

    # Checkpoints, whose model is a TrainedModel

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._finite.check()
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
        attached = self._has_trainer
        model = TrainedModel.from_checkpoint(checkpoint, str(self.trainer.ckpt_path if attached else "the checkpoint"))
        model.check_architecture(self.architecture)
        data = model.data
        if attached:
            model.check_data(self.data.info)
            data = replace(data, sentence_size=self.data.info.sentence_size)
            if self.search.consensus:
                model.recover_frequencies(self.data.info, self.data.references)
        self.build(data)
        model.check_weights(self.captioner)

        entry = checkpoint["vidcap"]
        self.batches_done, self.batches_before = entry["batches_done"], entry["batches_before"]
        self.chosen, self.diagnostics, self.trained_on = model.chosen, entry["figures"], model.trained_on
        self.search.frequencies = model.search.frequencies
        if attached:
            self._start_batches()
            if self.trainer.state.fn != "fit":
                checkpoint["state_dict"] = self._weights_to_evaluate(model, checkpoint)

    def _weights_to_evaluate(self, model: TrainedModel, checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
        """Any method can test any checkpoint. Only the captioner counts, and a masker if it is the same one."""
        masker = masker_weights(checkpoint, self.masking, self.needs.sentence_model)
        if masker is None:
            self.masker = None
        parts = {"captioner": model.weights, "averaged": model.weights if self.averaged else {}, "masker": masker or {}}
        weights = {key: value for key, value in self.state_dict().items() if key.split(".")[0] not in parts}
        for part, values in parts.items():
            weights |= {f"{part}.{key}": value for key, value in values.items()}
        return weights

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **options: Any) -> Self:  # type: ignore[override]
        """Rebuild the method that wrote a checkpoint or run folder, with `options` in place of its own."""
        content = read_checkpoint(find_checkpoint(checkpoint_path))
        method = import_class(content["vidcap"]["method"])
        require(
            issubclass(method, cls), f"{checkpoint_path} was written by {method.__name__}, which is no {cls.__name__}"
        )
        saved = {key: value for key, value in content[cls.CHECKPOINT_HYPER_PARAMS_KEY].items() if key[0] != "_"}
        module = method(**saved | options)
        module.on_load_checkpoint(content)
        module.load_state_dict(content["state_dict"])
        return module.to(map_location or "cpu")
