"""What every method shares: the network, its optimiser and its checkpoints."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.batch import Batch, Captions, Clips, DataInfo, DataSource, Needs
from vidcap.core.checkpoint_files import FORMAT, find_checkpoint, read_checkpoint
from vidcap.core.errors import check_format, require, require_at_least, require_share
from vidcap.core.parts import Spec, import_class
from vidcap.features.prompts import check_reads_text, embed_phrases
from vidcap.features.sources import check_same_features
from vidcap.methods.averaging import frozen_copy, update_average
from vidcap.methods.captioning import Search, reward_words
from vidcap.methods.checkpoint import Saved
from vidcap.methods.evaluation_hooks import EvaluationHooks
from vidcap.methods.finite import FiniteWatch
from vidcap.metrics.cider import Frequencies
from vidcap.models.captioner import Captioner, architecture
from vidcap.models.decoder import Memory
from vidcap.models.encoder import join
from vidcap.models.masking import MASKINGS, Mask
from vidcap.text.vocabulary import Vocabulary

CHECK_FINITE_EVERY = 20  # steps; a check waits for the device

Terms = dict[str, Tensor]
_PROGRESS = ("chosen", "figures", "batches_done", "batches_before")  # attributes kept in checkpoints


class CaptionModule(EvaluationHooks):
    """Base class of the methods.

    Args:
        width: Of the word embedding, the encoded frames and the decoders.
        dropout: On frames, words and decoder outputs.
        encoders: Any of `global`, `semantic` and `local`, or class paths. By default, `global`.
        decoders: Any of `gru`, `lstm` and `transformer`, or class paths. By default, one GRU.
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
        ensemble_with: Other runs, whose decoders join the ensemble once training is over.
        init_from: A run or checkpoint to start from. Its vocabulary is extended with the new data's words.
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
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        require_at_least(1, width=width)
        require_at_least(0, learning_rate=learning_rate, weight_decay=weight_decay)
        require_share(dropout=dropout, label_smoothing=label_smoothing, average_decay=average_decay)
        self.architecture = architecture(width, encoders or ["global"], decoders or ["gru"], grounding)
        self.masking = None if masking is None else MASKINGS.complete(masking)
        self.sentence_model = sentence_model
        self.dropout, self.label_smoothing, self.average_decay = dropout, label_smoothing, average_decay
        self.learning_rate, self.schedule, self.weight_decay = learning_rate, schedule, weight_decay
        self.search, self.report = Search(beam_size, length_penalty, consensus), report
        self.ensemble_with, self.init_from = ensemble_with or [], init_from
        self.seed = torch.initial_seed() % (1 << 32)
        self.batches_done = 0
        self.batches_before = 0  # those of the checkpoint that training started from
        self.chosen = "decoder0"  # the system whose scores are the run's
        self.figures: dict[str, float] = {}  # about this model, beside its scores
        self.finite = FiniteWatch()
        self._built = False

    # What a method defines

    def objective(self, batch: Batch) -> Terms:
        """The `loss` of a batch, and any other scalars to log."""
        raise NotImplementedError

    @property
    def needs(self) -> Needs:
        """What its batches must hold."""
        reads_captions = self.masking and MASKINGS.class_of(self.masking["type"]).reads_captions
        return Needs(sentence_model=self.sentence_model if reads_captions else None)

    def build(self, data: DataInfo) -> None:
        """Create the layers, now that the vocabulary and features are known."""
        self.captioner = Captioner(data, dropout=self.dropout, **self.architecture)
        self.averaged = frozen_copy(self.captioner) if self.average_decay else None
        sizes = {"frame_size": sum(e.size for e in self.captioner.encoders), "sentence_size": data.sentence_size}
        self.masker = MASKINGS.build(self.masking, **sizes) if self.masking else None
        self._built = True

    def check_plan(self, outline: DataInfo, max_epochs: int | None) -> None:
        """Refuse what is bound to fail, before features are extracted. The sizes in `outline` are made up."""
        with torch.device("meta"):
            grounding = Captioner(outline, **self.architecture).grounding
            if self.masking:
                MASKINGS.build(self.masking, frame_size=1, sentence_size=1)
        if grounding:
            check_reads_text(grounding.model, "model.grounding")
        for run in filter(None, (self.init_from, *self.ensemble_with)):
            saved = Saved.open(run)
            saved.check_data(replace(outline, sizes=saved.data.sizes))

    def current_learning_rate(self) -> float:
        return self.learning_rate * self.decay(self.batches_done / self.total_batches)

    # What a method may use

    @property
    def vocabulary(self) -> Vocabulary:
        return self.captioner.vocabulary

    @property
    def data(self) -> DataSource:
        return cast(Any, self.trainer).datamodule

    @property
    def total_batches(self) -> int:
        return max(1, int(self.trainer.estimated_stepping_batches) * self.trainer.accumulate_grad_batches)

    def decay(self, progress: float) -> float:
        return (1 + math.cos(math.pi * min(progress, 1))) / 2 if self.schedule == "cosine" else 1.0

    def watch(self, clips: Clips, captions: Captions) -> tuple[Memory, Mask]:
        """Encode the clips, and mask frames for each caption as the plain view suggests."""
        descriptions = self.captioner.describe(clips)
        mask = self.masker(join([d[:, 0] for d in descriptions]).detach(), captions) if self.masker else Mask()
        return Memory(self.captioner.project(descriptions, clips), masked=mask.masked, scale=mask.scale), mask

    def cross_entropy(self, memory: Memory, captions: Captions) -> Tensor:
        """Of the first view: summed over tokens and decoders, averaged over captions."""
        each = (scores[:][:, 0] for scores in self.captioner.word_scores(memory, captions))
        losses = [
            F.cross_entropy(z, captions.targets, reduction="sum", label_smoothing=self.label_smoothing) for z in each
        ]
        return torch.stack(losses).sum() / len(captions)

    # Training

    def setup(self, stage: str) -> None:
        self.data_info = self.data.describe()
        if self.search.consensus:
            words = reward_words(self.data.training_references(), self.data_info.language)
            self.search.frequencies = Frequencies.count(words)
        if self._built:
            check_same_features(self.captioner.data.recipes, self.data_info.recipes, "the model", "the data")
        elif stage == "fit":
            torch.manual_seed(self.seed)
            self._build_for_training(self.data_info)

    def _build_for_training(self, data: DataInfo) -> None:
        if not self.init_from:
            return self.build(data)
        saved = Saved.open(self.init_from)
        saved.check_data(data)
        self.build(saved.extended(data))
        saved.transfer(self.captioner, self.architecture)
        if self.masker and saved.has_masker(self.masking, self.needs.sentence_model):
            self.masker.load_state_dict(saved.weights("masker"))
        self.batches_before = saved.entry["batches_before"] + saved.entry["batches_done"]

    def on_fit_start(self) -> None:
        if self.batches_done == 0:
            torch.manual_seed(self.seed)
            for encoder in () if self.init_from else self.captioner.encoders:
                self.figures |= encoder.prepare(self.data.plain_batches)
            if grounding := self.captioner.grounding:
                require(grounding.words, "model.grounding needs content words, and the vocabulary has none")
                embeddings = embed_phrases(grounding.model, list(grounding.words), self.device)
                grounding.fit(embeddings, (batch.clips for batch in self.data.plain_batches("train")))
            if self.averaged:
                self.averaged.load_state_dict(self.captioner.state_dict())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [p for p in self.parameters() if p.requires_grad]
        fused = self.device.type in ("cpu", "cuda")
        optimizer = torch.optim.AdamW(parameters, self.learning_rate, weight_decay=self.weight_decay, fused=fused)
        # Leave unscaling to the precision plugin. Otherwise Lightning refuses to clip under mixed precision.
        optimizer._step_supports_amp_scaling = False
        return optimizer

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        # A step's random numbers and learning rate follow from its number, so a resumed run repeats them.
        entropy = np.random.SeedSequence([self.seed, self.batches_done, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.current_learning_rate()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        terms = self.objective(batch)
        self.batches_done += 1
        detached = {name: value.detach().float() for name, value in terms.items()}
        self.finite.see(detached)
        if self.batches_done % CHECK_FINITE_EVERY == 0:
            self.finite.check()
        for name, value in detached.items():
            self.log(f"train/{name}", value, batch_size=1, prog_bar=name == "loss")
        return terms["loss"]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.after_update()

    def after_update(self) -> None:
        if self.averaged:
            update_average(self.averaged, self.captioner, self.average_decay, self.batches_done)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.finite.check()
        checkpoint["vidcap"] = {
            "format": FORMAT,
            "method": f"{type(self).__module__}.{type(self).__qualname__}",
            "data": asdict(self.captioner.data),
            "architecture": self.architecture,
            "masking": self.masking,
            "sentence_model": self.needs.sentence_model,
            "search": self.search.state(),
            **{key: getattr(self, key) for key in _PROGRESS},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        name = str(self._trainer.ckpt_path if self._trainer else "the checkpoint")
        check_format(name, checkpoint.get("vidcap", {}).get("format"), FORMAT)
        saved = Saved(checkpoint, name)
        saved.check_architecture(self.architecture)
        if self._trainer:
            saved.check_data(self.data_info)
        for key in _PROGRESS:
            setattr(self, key, saved.entry[key])
        evaluating = self._trainer and self.trainer.state.fn != "fit"
        data = replace(saved.data, sentence_size=self.data_info.sentence_size) if self._trainer else saved.data
        self.build(data)
        if evaluating:  # any method can test any checkpoint: all that counts is the captioner
            weights = {
                f"{part}.{k}": v for part in ("captioner", "averaged") for k, v in saved.captioner_weights.items()
            }
            if saved.has_masker(self.masking, self.needs.sentence_model):
                weights |= saved.state
            checkpoint["state_dict"] = {k: weights.get(k, v) for k, v in self.state_dict().items()}

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **options: Any) -> Self:  # type: ignore[override]
        """Rebuild the method that wrote a checkpoint or run folder, with `options` in place of its own."""
        content = read_checkpoint(find_checkpoint(checkpoint_path))
        method = import_class(content["vidcap"]["method"])
        require(
            issubclass(method, cls), f"{checkpoint_path} was written by {method.__name__}, which is no {cls.__name__}"
        )
        saved: Mapping[str, Any] = content[cls.CHECKPOINT_HYPER_PARAMS_KEY]
        module = method(**{k: v for k, v in saved.items() if not k.startswith("_")} | options)
        module.on_load_checkpoint(content)
        module.load_state_dict(content["state_dict"])
        return module.to(map_location or "cpu")
