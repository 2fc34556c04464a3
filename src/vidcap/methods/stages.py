"""Methods that train one network in turn, within one `fit`: a warm-up, the run's own method, and its `stages`.

The run's method owns the network and the checkpoints, and lends them to each of the others for its batches.
"""

import bisect
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.core.batch import Batch
from vidcap.core.parts import check_options, import_class
from vidcap.errors import require, some
from vidcap.losses.chunked import Terms
from vidcap.methods.options import NetworkOptions, Options

if TYPE_CHECKING:
    from vidcap.methods.base import CaptionModule

OF_A_STAGE = {"learning_rate", "schedule", "label_smoothing"}  # all other shared options are the whole run's
LENT = "architecture", "captioner", "masker", "data", "seed", "batches_done", "batches_before", "planned_batches"

log = logging.getLogger(__name__)


def stage_file(number: int) -> Path:
    """In a run's folder: the weights that the stage ended with, counting from 1."""
    return Path(f"checkpoints/stage{number}.ckpt")


class Stages:
    def __init__(self, owner: "CaptionModule") -> None:
        self.owner = owner
        specs = owner.options.stages or []
        self.shares: list[Any] = [spec.get("share") for spec in specs]
        require(
            all(isinstance(share, float) and share > 0 for share in self.shares) and sum(self.shares) < 1,
            "each of the stages needs its `share` of the run, such as 0.25, and together they must leave some over",
        )
        self.least: list[Any] = [spec.get("min_captions", 0) for spec in specs]
        require(all(isinstance(least, int) for least in self.least), "a stage's `min_captions` must be a whole number")
        self.later = [self._method_of(spec) for spec in specs]
        self.methods, self.starts = [owner], [0]  # each stage's method and first batch
        self.folder: Path | None = None  # the run's, if there is one
        self._begun: int | None = None

    def _method_of(self, spec: dict[str, Any]) -> "CaptionModule":
        from vidcap.methods.base import CaptionModule  # which imports this module

        name = spec.get("type")
        require(isinstance(name, str), f"the stage {spec} needs a `type`, such as SCST")
        method: Any = import_class(str(name) if "." in str(name) else f"vidcap.methods.{name}")
        require(issubclass(method, CaptionModule), f"the stage {name} must derive from CaptionModule")
        for hook in ("build", "configure_optimizers"):
            is_inherited = getattr(method, hook) is getattr(CaptionModule, hook)
            require(is_inherited, f"{name} has its own `{hook}`, so it can only be the run's `model`")
        options = {key: value for key, value in spec.items() if key not in ("type", "share", "min_captions")}
        shared = [field.name for field in fields(Options) if field.name in options.keys() - OF_A_STAGE]
        require(not shared, f"the stage {name} cannot change {some(shared)}; set that for the whole run, under `model`")
        check_options(method, options, f"the stage {name}")
        stage = self.for_this_network(method, **options)
        stage.follows_a_stage = True
        return stage

    def for_this_network(self, method: type["CaptionModule"], **options: Any) -> "CaptionModule":
        network = {field.name: getattr(self.owner.options, field.name) for field in fields(NetworkOptions)}
        return method(**network | self.owner.architecture | {"init_from": None} | options)

    def suit(self, references: Mapping[str, Sequence[str]]) -> None:
        """Leave out each stage that asks for more captions than the training clips have on average."""
        captions = sum(map(len, references.values()))
        for number in reversed(range(len(self.later))):
            if captions < self.least[number] * len(references):
                name = type(self.later[number]).__name__
                log.info("No %s stage, as it needs %d captions a clip", name, self.least[number])
                del self.later[number], self.shares[number], self.least[number]

    def check_needs(self) -> None:
        """All stages read the same batches."""
        offered = self.owner.needs
        for method in self.later:
            needs, name = method.needs, type(method).__name__
            require(not needs.warmup(1), f"{name} has a warm-up, so it can only be the run's `model`")
            require(
                needs.views in (0, offered.views)
                and needs.unlabelled_views in (0, offered.unlabelled_views)
                and needs.unlabelled <= offered.unlabelled,
                f"the stage {name} needs views or unlabelled clips that {type(self.owner).__name__} does not read",
            )

    def lay_out(self, total: int) -> None:
        """Divide the run's batches. If a run is made longer, the stages that it has begun keep their starts."""
        planned, done = self.owner.own_stages(), self.owner.batches_done
        for number, method in enumerate(self.later):
            start = math.floor(round(total * (1 - sum(self.shares[number:])), 6))
            planned.append((max(start, done), method))
        begun = [start for start in self.starts[: len(planned)] if start < done]
        self.starts = begun + [start for start, _ in planned[len(begun) :]]
        self.methods, self._begun = [method for _, method in planned], None
        require(self.starts == sorted(self.starts), "the warm-up takes too many steps to leave the stages their shares")
        for method, start, end in zip(self.methods, self.starts, [*self.starts[1:], None], strict=True):
            method.first_batch, method.end_batch = start, end

    @property
    def number(self) -> int:
        """Of the stage that the next batch belongs to, from 0."""
        return bisect.bisect_right(self.starts, self.owner.batches_done) - 1

    @property
    def is_changing(self) -> bool:
        return self.number > 0 and self.owner.batches_done == self.starts[self.number]

    def current(self) -> "CaptionModule":
        """The method of the next batch, which has the network and knows how far the run is."""
        owner, method = self.owner, self.methods[self.number]
        if method is not owner:
            for name in LENT:
                setattr(method, name, getattr(owner, name))
        return method

    def prepare(self) -> None:
        """Before each batch of a `fit`."""
        owner, method, number = self.owner, self.current(), self.number
        if self.is_changing:
            for optimizer in owner.trainer.optimizers:
                optimizer.state.clear()  # Adam's moments are those of another loss
            # Or Lightning would log the last stage's terms again at every step, until the epoch ends.
            owner.trainer.fit_loop.epoch_loop._results.reset(fx="training_step")
        if number == self._begun:
            return
        if len(self.methods) > 1:
            log.info("Stage %d of %d: %s", number + 1, len(self.methods), type(method).__name__)
        if method is not owner:
            method.to(owner.device).trainer = owner.trainer
            if method.follows_a_stage and self.folder:
                method.options.init_from = str(self.folder / stage_file(number))
        method.begin()
        owner.trained_on |= method.trained_on
        self._begun = number

    def objective(self, batch: Batch) -> Terms:
        """The current method's, on as much of the batch as it asks for."""
        method = self.current()
        if method is not self.owner:
            features = {name: each[:, :1] for name, each in batch.clips.features.items()}
            clips = replace(batch.clips, features=features) if method.needs.views == 0 else batch.clips
            batch = replace(batch, clips=clips, unlabelled=batch.unlabelled if method.needs.unlabelled else None)
        return method.objective(batch)
