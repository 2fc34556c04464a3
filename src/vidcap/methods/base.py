"""The base of every method: an objective, and the optimiser that steps on it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vidcap.core.batch import Batch, Captions, Clips, DataInfo, Needs
from vidcap.core.sizes import auto_learning_rate
from vidcap.errors import VidcapError, require
from vidcap.losses.chunked import Terms
from vidcap.losses.cross_entropy import cross_entropy
from vidcap.methods.network import NetworkModule
from vidcap.methods.schedule import Rates, cosine, planned_batches
from vidcap.methods.stages import Stages
from vidcap.models.captioner import update_average
from vidcap.models.decoder import Memory
from vidcap.models.masking import Mask, mask_frames

CHECK_FINITE_EVERY = 20  # steps; a check waits for the device


class CaptionModule(NetworkModule):
    """Base class of the methods. Its arguments are those of `Options`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.planned_batches: int | None = None  # set while a run is only planned, and has no trainer to ask
        self.stages = Stages(self)
        self.follows_a_stage = False  # then `init_from` is set once that one has ended
        self.first_batch = 0  # of this method's stage
        self.end_batch: int | None = None  # where another stage follows
        self._finite = FiniteCheck()

    # What a method defines

    def objective(self, batch: Batch) -> Terms:
        """The `loss` of a batch, and any other scalars to log."""
        raise NotImplementedError

    def begin(self) -> None:
        """Before its first batch, and again when a run resumes."""

    def own_stages(self) -> list[tuple[int, "CaptionModule"]]:
        """The first batch and the method of each stage before those that the experiment lists."""
        return [(0, self)]

    def current_learning_rate(self) -> float:
        return self.peak_rate * self.decay(self.progress(self.first_batch))

    def scheduled_options(self) -> list[str]:
        """The settings that would keep its learning rate constant, as a scheduler needs."""
        remedies = {"model.schedule=constant": self.options.schedule != "constant", "stages=null": self.stages.later}
        return [remedy for remedy, is_needed in remedies.items() if is_needed]

    def after_update(self) -> None:
        if self.averaged:
            update_average(self.averaged, self.captioner, self.options.average_decay, self.batches_done)

    # What a method may use

    @property
    def peak_rate(self) -> float:
        rate = self.options.learning_rate
        return auto_learning_rate(self.architecture["width"]) if rate == "auto" else rate

    @property
    def total_batches(self) -> int:
        must_end = self.options.schedule != "constant"
        return self.planned_batches or planned_batches(self.trainer, self.batches_done, must_end)

    def progress(self, since: int) -> float:
        """The share that is done of the batches from that one to the end of its stage."""
        return (self.batches_done - since) / ((self.end_batch or self.total_batches) - since)

    def decay(self, progress: float) -> float:
        return cosine(progress) if self.options.schedule == "cosine" else 1.0

    def encode(self, clips: Clips, captions: Captions) -> tuple[Memory, Mask]:
        """Encode the clips, and mask frames for each caption."""
        descriptions = self.captioner.describe(clips)
        mask = mask_frames(self.masker, descriptions, captions) if self.masker else Mask()
        return Memory(self.captioner.project(descriptions, clips), masked=mask.masked, scale=mask.scale), mask

    def cross_entropy(self, memory: Memory, captions: Captions) -> Tensor:
        """Of the first view: summed over tokens and decoders, averaged over captions."""
        logits = self.captioner(memory, captions)
        return cross_entropy(logits, captions.targets, self.options.label_smoothing) / len(captions)

    # Training

    @property
    def needs(self) -> Needs:
        return replace(super().needs, unlabelled=any(method.needs.unlabelled for method in self.stages.later))

    def check_plan(self, outline: DataInfo, max_epochs: int | None) -> None:
        super().check_plan(outline, max_epochs)
        self.stages.check_needs()
        for method in self.stages.later:
            method.check_plan(outline, max_epochs=None)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimiser.
        clips_mixed = hasattr(self, "data") and self.trainer.gradient_clip_val and "mixed" in self.trainer.precision
        fused = self.device.type in ("cpu", "cuda") and not clips_mixed
        return torch.optim.AdamW(
            parameters, self.peak_rate, weight_decay=self.options.weight_decay, fused=fused or None
        )

    def on_fit_start(self) -> None:
        self._rates = Rates(self.trainer, self.peak_rate, self.scheduled_options())
        super().on_fit_start()

    def on_train_start(self) -> None:
        has_end = self.trainer.estimated_stepping_batches < math.inf
        require(has_end or not self.stages.later, "stages need a run of known length; set trainer.max_epochs")
        self.stages.check_needs()
        self.stages.lay_out(self.total_batches)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.stages.prepare()
        # A step's random numbers and learning rate follow from its number, so a resumed run repeats them.
        entropy = np.random.SeedSequence([self.seed, self.batches_done, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self._rates.set(self.trainer, self.stages.current().current_learning_rate())

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        terms = self.stages.objective(batch)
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

    def on_validation_start(self) -> None:
        self._finite.check()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._finite.check()
        super().on_save_checkpoint(checkpoint)
        checkpoint["vidcap"]["stage_starts"] = self.stages.starts

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.stages.starts = checkpoint["vidcap"].get("stage_starts", [0])


class FiniteCheck:
    """Remembers which terms were the first to stop being finite, without making every step wait for the device."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.bad: Tensor | None = None

    def see(self, terms: Mapping[str, Tensor]) -> None:
        if list(terms) != self.names:
            self.check()
            self.names, self.bad = list(terms), None
        bad = ~torch.stack(list(terms.values())).isfinite()
        self.bad = bad if self.bad is None else torch.where(self.bad.any(), self.bad, bad)

    def check(self) -> None:
        if self.bad is not None and self.bad.any():
            names = [name for name, bad in zip(self.names, self.bad.tolist(), strict=True) if bad]
            culprits = ", ".join(name for name in names if name != "loss") or "loss"
            raise VidcapError(
                f"the loss is NaN or infinite, first in: {culprits}. The last good checkpoint is kept; "
                "lower the learning rate or that term's weight"
            )
