"""The validation, test and prediction loops of every method."""

from dataclasses import replace

import pytorch_lightning as pl
import torch
from torch import Tensor

from vidcap.core.batch import Batch, Captions, Clips, DataInfo
from vidcap.core.errors import require
from vidcap.methods.captioning import Search
from vidcap.methods.checkpoint import ENSEMBLE, Saved
from vidcap.methods.evaluation import Evaluation, Outcome
from vidcap.methods.finite import FiniteWatch
from vidcap.methods.likelihood import Perplexity
from vidcap.metrics import METRICS
from vidcap.models.captioner import Captioner
from vidcap.models.decoder import Memory
from vidcap.models.masking import Mask, Masking, mask_accuracy


class EvaluationHooks(pl.LightningModule):
    """The half of `CaptionModule` that captions and scores. It sets `chosen` and `outcome`."""

    captioner: Captioner
    averaged: Captioner | None
    masker: Masking | None
    data_info: DataInfo
    search: Search
    report: str
    ensemble_with: list[str]
    finite: FiniteWatch
    chosen: str
    figures: dict[str, float]
    outcome: Outcome | None = None
    _built: bool

    def watch(self, clips: Clips, captions: Captions) -> tuple[Memory, Mask]:
        raise NotImplementedError

    def _begin_evaluation(self, metrics: tuple[str, ...], final: bool) -> None:
        require(self._built, "the model has no weights; fit it first, or pass --ckpt_path")
        self.finite.check()
        guests = [Saved.open(run) for run in self.ensemble_with] if final else []
        for guest in guests:
            guest.check_data(self.data_info)
            guest.check_ensemble(self.captioner.data)
        search = self.search if final else replace(self.search, consensus=0)
        members = [(guest.captioner(), guest.decoders) for guest in guests]
        self.evaluation = Evaluation(self.averaged or self.captioner, members, search, metrics, "METEOR" not in metrics)
        self.evaluation.reset(self.device)
        self._mask_shares: list[Tensor] = []
        if self.report == ENSEMBLE and ENSEMBLE in self.evaluation.scores:
            self.chosen = ENSEMBLE
        elif self.chosen not in self.evaluation.decoders:
            self.chosen = self.evaluation.decoders[0]

    def on_validation_start(self) -> None:
        final = self.trainer.state.fn != "fit"
        self._begin_evaluation(tuple(m for m in METRICS if m != "METEOR") if final else ("CIDEr",), final)
        self.perplexity = Perplexity(self.evaluation.captioner)

    def on_test_start(self) -> None:
        self._begin_evaluation(METRICS, final=True)

    def on_predict_start(self) -> None:
        self._begin_evaluation((), final=True)

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluation.update(batch)
        self.perplexity.update(batch)
        if self.masker and batch.captions is not None and batch.captions.described is not None:
            _, mask = self.watch(batch.clips, batch.captions)
            self._mask_shares.append(torch.stack(mask_accuracy(mask, batch.captions.described), 1))

    @torch.no_grad()
    def frame_weights(self, batch: Batch) -> dict[str, list[float]]:
        """How each clip's frames would be masked for its first caption: 0 is hidden, 1 untouched."""
        assert batch.captions is not None
        _, mask = self.watch(batch.clips, batch.captions)
        weights = mask.scale if mask.masked is None else ~mask.masked
        assert weights is not None
        rows = batch.captions.order.argsort(descending=True)  # so that a clip's first caption is written last
        pairs = zip(batch.captions.clip[rows].tolist(), weights[rows].float().tolist(), strict=True)
        return {batch.clips.ids[clip]: [round(weight, 3) for weight in each] for clip, each in pairs}

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.evaluation.update(batch)

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, str]:
        return dict(zip(batch.clips.ids, self.evaluation.caption(batch, [self.chosen])[self.chosen], strict=True))

    def on_validation_epoch_end(self) -> None:
        self.figures["perplexity"] = self.perplexity.compute()
        if self._mask_shares:
            accuracy, chance = torch.cat(self._mask_shares).mean(0).tolist()
            self.figures |= {"mask_accuracy": accuracy, "mask_chance": chance}
        self._score("val")

    def on_test_epoch_end(self) -> None:
        self._score("test")

    def _score(self, split: str) -> None:
        self.outcome = self.evaluation.gather()
        self.outcome.scores = scores = self.evaluation.compute()
        fitting = self.trainer.state.fn == "fit"
        if fitting and self.chosen != ENSEMBLE:
            self.chosen = max(self.evaluation.decoders, key=lambda name: scores[name]["CIDEr"])
        values = {f"{split}/{name}": score for name, score in scores[self.chosen].items()}
        values |= {f"{split}/{system}/{name}": v for system, each in scores.items() for name, v in each.items()}
        values |= {f"val/{name}": value for name, value in self.figures.items() if split == "val"}
        for name, value in values.items():
            self.log(name, value, prog_bar=name == "val/CIDEr", logger=fitting, sync_dist=True)
