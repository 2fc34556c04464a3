"""The base class of every method: an objective, and the training steps that optimise it.

A run may train one network with several methods in turn, each for one *stage*. The *run's own method* is the module
that Lightning fits. A *listed stage* is a later method from its `stages` option, which it holds as a submodule.
"""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any, ClassVar

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from vidcap.core.batch import Batch, Captions, Clips, DataInfo, Needs
from vidcap.core.sizes import auto_learning_rate
from vidcap.core.trust import trusting
from vidcap.errors import require
from vidcap.losses.chunked import Terms
from vidcap.losses.cross_entropy import cross_entropy
from vidcap.methods.compiling import CUDA_GRAPHS, DescribedClips, compiled_objective, is_compilable
from vidcap.methods.finite import FiniteCheck
from vidcap.methods.network_module import NetworkModule
from vidcap.methods.options import NetworkOptions
from vidcap.methods.schedule import LearningRates, cosine, has_end, has_step_limit, planned_batches
from vidcap.methods.stages import Stages, check_stage_needs, parse_stage
from vidcap.models.decoder import Memory
from vidcap.models.masking import Mask, mask_frames
from vidcap.trained.migrations import checkpoint_entry

log = logging.getLogger(__name__)


class CaptionModule(NetworkModule):
    """The base class of every training method. It takes the fields of `Options` as keyword arguments."""

    fits_references: ClassVar[bool] = True  # whether a lower perplexity of held-out captions means a better model

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        specs = self.options.stages or []
        self.stages = Stages(specs, [self.new_stage(*parse_stage(spec, CaptionModule)) for spec in specs])
        for index, stage in enumerate(self.stages.listed):
            # As a submodule, a stage has the trainer and the device, and its own layers are optimised and saved.
            self.add_module(f"stage_{index}", stage.method)
        self.planned_batches: int | None = None  # set while a run's cost is estimated, with no trainer to ask
        self._finite = FiniteCheck()

        # `plan_stages` sets these to each stage's method and class path, the warm-up and the run's own method included.
        self._stage_methods, self._stage_paths = [self], [self.class_path()]
        self._planned_total: int | None = None
        self._active_stage: int | None = None  # the index of the stage whose `begin` was called last
        self._idle: list[nn.Parameter] = []  # the parameters that the active stage does not train

    def new_stage(self, method: type["CaptionModule"], options: Mapping[str, Any]) -> "CaptionModule":
        """Create the method of a stage, which shares this method's network."""
        shared = {field.name: getattr(self.options, field.name) for field in fields(NetworkOptions)}
        stage = method(**shared | self.architecture | {"init_from": None} | dict(options))
        stage.network = self.network
        return stage

    # What a method may override

    def objective(self, batch: Batch) -> Terms:
        """Return the batch's `loss`, and any other scalars to log."""
        raise NotImplementedError

    @property
    def needs(self) -> Needs:
        """What the data module must put in this method's batches."""
        return replace(self.network.needs, unlabelled=any(method.needs.unlabelled for method in self.stages.later))

    def check_plan(self, outline: DataInfo, max_epochs: int | None) -> None:
        """Refuse options that are bound to fail, before any clip is read. The sizes in `outline` are placeholders."""
        if self.is_stage:
            return
        with trusting(self.options.trust):
            self.network.check_plan(outline)
            self._check_stage_needs()
            for method in self.stages.later:
                method.check_plan(outline, max_epochs=None)

    def check_trainer(self, trainer: pl.Trainer) -> None:
        """Refuse trainer settings that the options rule out, such as an unknown length with stages or a schedule."""
        self.stages.check_known_length(has_step_limit(trainer))
        require(
            self.options.schedule == "constant" or has_end(trainer),
            "model.schedule needs the run to have an end; set trainer.max_steps or trainer.max_time",
        )
        require(
            self.options.compile != CUDA_GRAPHS or trainer.accumulate_grad_batches == 1,
            "a CUDA graph overwrites the last batch's gradients, so they cannot accumulate; set model.compile=default",
        )

    def begin(self) -> None:
        """Prepare for this method's stage. This is called as the stage starts, and again if a run resumes within it."""

    def after_update(self) -> None:
        """Do any work that follows an optimiser step. For a listed stage, this is called only during that stage."""

    def own_stages(self) -> list[tuple[int, "CaptionModule"]]:
        """Return (first batch, method) for this method's own stage, preceded by the same for any warm-up."""
        return [(0, self)]

    def current_learning_rate(self) -> float:
        """Return the learning rate of the next batch."""
        return self.peak_rate * self.decay(self.progress(self.first_batch))

    def constant_rate_overrides(self) -> list[str]:
        """Return the settings that a user must pass to turn vidcap's schedule off, before a torch scheduler can run."""
        remedies = {"model.schedule=constant": self.options.schedule != "constant", "stages=null": self.stages.later}
        return [remedy for remedy, is_needed in remedies.items() if is_needed]

    # What a method may use

    @property
    def peak_rate(self) -> float:
        """The learning rate before any decay."""
        rate = self.options.learning_rate
        return auto_learning_rate(self.architecture["width"]) if rate == "auto" else rate

    @property
    def total_batches(self) -> int:
        """The number of batches in the whole run."""
        return self.planned_batches or planned_batches(self.trainer, self.batches_done)

    @property
    def first_batch(self) -> int:
        """The number of the current stage's first batch."""
        return self.network.stage_starts[self.network.stage]

    def progress(self, since: int) -> float:
        """Return how far training is, from 0 at batch `since` to 1 at the end of the current stage."""
        following = self.network.stage_starts[self.network.stage + 1 :]
        return (self.batches_done - since) / ((following[0] if following else self.total_batches) - since)

    def decay(self, progress: float) -> float:
        """Return the factor by which `schedule` multiplies the learning rate."""
        return cosine(progress) if self.options.schedule == "cosine" else 1.0

    def encode(self, clips: Clips, captions: Captions) -> tuple[Memory, Mask]:
        """Encode the clips, zero each one with probability `clip_dropout`, and mask frames for each caption."""
        descriptions = clips.descriptions if isinstance(clips, DescribedClips) else self.captioner.describe(clips)
        mask = mask_frames(self.masker, descriptions, captions) if self.masker else Mask()
        memory = self.captioner.project(descriptions, clips)
        if self.options.clip_dropout:
            hidden = torch.rand(len(memory), 1, 1, 1, device=memory.values.device) < self.options.clip_dropout
            memory = memory.map_frames(lambda frames: frames.masked_fill(hidden, 0))
        return replace(memory, masked=mask.masked, scale=mask.scale), mask

    def cross_entropy(self, memory: Memory, captions: Captions) -> Tensor:
        """Return the cross-entropy on the plain view, summed over tokens and decoders and averaged over captions."""
        logits = self.captioner(memory, captions)
        return cross_entropy(logits, captions.targets, self.options.label_smoothing) / len(captions)

    # Dividing the run into stages

    def _check_stage_needs(self) -> None:
        for method in self.stages.later:
            check_stage_needs(type(method).__name__, method.needs, type(self).__name__, self.needs)

    def plan_stages(self, total: int) -> None:
        """Divide the run's `total` batches among its stages. On resuming, stages that have begun do not move."""
        own, listed, done = self.own_stages(), self.stages.starts(total), self.batches_done
        begun = [start for start in self.network.stage_starts[: len(own) + len(listed)] if start < done]
        require(
            self._planned_total in (None, total) or begun[len(own) :] == [start for start in listed if start < done],
            f"the checkpoint's run divided {self._planned_total} batches among its stages, and in a run of {total} "
            "they would not get their shares; keep the length, or start the run again",
        )
        starts = [start for start, _ in own] + [max(start, done) for start in listed]
        starts[: len(begun)] = begun
        require(starts == sorted(starts), "the warm-up takes too many steps to leave the stages their shares")
        self.network.stage_starts, self._planned_total = starts, total
        self._stage_methods = [method for _, method in own] + self.stages.later
        self._stage_paths = [method.class_path() for method in self._stage_methods]

    def stage_objective(self, batch: Batch, may_compile: bool = False) -> Terms:
        """Compute the current stage's objective, without any augmented views or unlabelled clips that it ignores."""
        method = self._stage_methods[self.network.stage]
        if method.is_stage:
            features = {name: each[:, :1] for name, each in batch.clips.features.items()}
            clips = replace(batch.clips, features=features) if method.needs.views == 0 else batch.clips
            batch = replace(batch, clips=clips, unlabelled=batch.unlabelled if method.needs.unlabelled else None)
        if may_compile and self.options.compile and is_compilable(method):
            try:
                return compiled_objective(method, batch, self.options.compile)
            except torch._dynamo.exc.TorchDynamoException as error:
                log.warning("torch.compile failed, so the steps run eagerly: %s", str(error).partition("\n")[0])
                self.options.compile = None
        return method.objective(batch)

    def _enter_stage(self, method: "CaptionModule") -> None:
        if self.network.is_between_stages:
            for optimizer in self.trainer.optimizers:
                optimizer.state.clear()  # Adam's moments belong to the last stage's loss
            # Otherwise Lightning would log the last stage's terms again at every step, until the epoch ends.
            self.trainer.fit_loop.epoch_loop._results.reset(fx="training_step")
        if len(self._stage_methods) > 1:
            log.info("Stage %d of %d: %s", self.network.stage + 1, len(self._stage_methods), type(method).__name__)
        if self.options.compile and is_compilable(method):
            log.info("Compiling the step. Each new shape of batch takes minutes, which the estimate leaves out")
        elif self.options.compile:
            log.info("%s cannot be compiled, so its steps run eagerly", type(method).__name__)
        with trusting(self.options.trust):
            method.begin()
        self._idle = self._parameters_unused_by(method)

    def _parameters_unused_by(self, method: "CaptionModule") -> list[nn.Parameter]:
        """Return the trainable parameters that the other stages' methods have added to the network."""
        used = {*self.captioner.parameters(), *(self.masker.parameters() if self.masker else ())}
        if method.is_stage:
            used |= {*method.parameters()}
        else:
            used = {*self.parameters()} - {each for stage in self.stages.listed for each in stage.method.parameters()}
        return [parameter for parameter in self.parameters() if parameter.requires_grad and parameter not in used]

    # Lightning's hooks, which are called only on the run's own method

    def setup(self, stage: str) -> None:
        self.stages.skip_if_few_captions(self.trainer.datamodule.summary().references)  # type: ignore[attr-defined]
        super().setup(stage)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimiser.
        clips_mixed = hasattr(self, "data") and self.trainer.gradient_clip_val and "mixed" in self.trainer.precision
        fused = self.device.type in ("cpu", "cuda") and not clips_mixed
        return torch.optim.AdamW(
            parameters, self.peak_rate, weight_decay=self.options.weight_decay, fused=fused or None
        )

    def on_fit_start(self) -> None:
        self._rates = LearningRates(self.trainer, self.peak_rate, self.constant_rate_overrides())
        with trusting(self.options.trust):
            self.network.start_training()

    def on_train_start(self) -> None:
        self.check_trainer(self.trainer)
        self._check_stage_needs()
        self.plan_stages(self.total_batches)
        self._active_stage = None

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        method = self._stage_methods[self.network.stage]
        if self._active_stage != self.network.stage:
            self._active_stage = self.network.stage
            self._enter_stage(method)
        # A step's random numbers and learning rate follow from its number, so a resumed run repeats them.
        entropy = np.random.SeedSequence([self.network.seed, self.batches_done, self.global_rank])
        seed = int(entropy.generate_state(1)[0])
        torch.default_generator.manual_seed(seed)  # `torch.manual_seed` would record a traceback for each absent device
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)
        self._rates.set(self.trainer, method.current_learning_rate())

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        terms = self.stage_objective(batch, may_compile=True)
        self.batches_done += 1

        # The terms are copied, because a CUDA graph reuses the memory of its outputs.
        values = torch.stack([value.detach() for value in terms.values()]).float()
        logged = dict(zip(terms, values.unbind(), strict=True))
        self._finite.add(logged)
        for name, value in logged.items():
            self.log(f"train/{name}", value, batch_size=1)
        # Reading a value waits for the device. `prog_bar=True` would do that at every step, and not only at log lines.
        interval = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if interval and (self.global_step + 1) % interval == 0:
            self.trainer.progress_bar_metrics["train/loss"] = self._finite.check()["loss"]
        # DDP requires a gradient for every parameter, also for the layers of the stages that are not training.
        return sum((0 * parameter.sum() for parameter in self._idle), terms["loss"])

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter in self._idle:
            parameter.grad = None  # so that weight decay leaves it alone

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.network.update_average()
        self.after_update()
        if (method := self._stage_methods[self._active_stage or 0]).is_stage:
            method.after_update()

    def on_validation_start(self) -> None:
        self._finite.check()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._finite.check()
        super().on_save_checkpoint(checkpoint)
        checkpoint["vidcap"] |= {"stage_methods": self._stage_paths, "planned_batches": self._planned_total}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        entry = checkpoint_entry(checkpoint, "the checkpoint")
        self._stage_paths, self._planned_total = entry["stage_methods"], entry["planned_batches"]
