"""The callback that writes a run's inputs, predictions and scores to its folder and its loggers."""

from collections.abc import Iterable
from pathlib import Path

import pytorch_lightning as pl
import torch

from vidcap.core.files import digest_files, write_json
from vidcap.data_modules import CaptionDataModule
from vidcap.evaluation.masks import frame_weights
from vidcap.methods import CaptionModule
from vidcap.runs.folder import RunFolder
from vidcap.runs.results import log_scores, note_clips, write_predictions, write_scores
from vidcap.trained.locations import is_hub_name, weights_file


def input_hashes(data: CaptionDataModule, models: Iterable[str | None]) -> dict[str, str]:
    """Of the clips that are set up, and of other models' weights. A model that has been deleted since is left out."""
    inputs = {f"{split} clips": value for split, value in data.corpus.fingerprints().items()}
    for source in filter(None, models):
        if Path(source).expanduser().exists() or is_hub_name(source):
            file = weights_file(source)
            inputs[source] = digest_files([file])[file]
    return inputs


class Recording(pl.Callback):
    def __init__(self, folder: RunFolder, model: CaptionModule, data: CaptionDataModule) -> None:
        self.folder, self.model, self.data = folder, model, data

    def check_inputs(self, processes: int | None) -> None:
        """`processes` is None unless they are about to train."""
        inputs = input_hashes(self.data, self.model.other_models)
        if processes:
            inputs["number of processes"] = str(processes)
        self.folder.check_inputs(inputs)

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        if trainer.is_global_zero:
            self.check_inputs(trainer.world_size if stage == "fit" else None)
            note_clips(self.folder, self.data)

    # Callbacks run before the module's own hook, which scores. So captions survive a failure of Java.
    def on_validation_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._write_predictions(trainer, "val")

    def on_test_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._write_predictions(trainer, "test")

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        outcome = self.model.outcome
        if not trainer.is_global_zero or trainer.sanity_checking or not outcome:
            return
        if trainer.state.fn == "fit":
            entry = {"CIDEr": outcome.scores[outcome.chosen]["CIDEr"], "captions": outcome.captions[outcome.chosen]}
            write_json(self.folder.path / "validations" / f"step{trainer.global_step:08}.json", entry)
        else:
            self._write_scores(trainer, "val")

    def on_test_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            self._write_scores(trainer, "test")

    def _write_predictions(self, trainer: pl.Trainer, split: str) -> None:
        outcome = self.model.evaluator.predictions()
        if trainer.is_global_zero:
            write_predictions(self.folder, split, outcome, self.data.corpus.splits[split].clips, self._masks(split))

    @torch.no_grad()
    def _masks(self, split: str) -> dict[str, list[float]]:
        masks: dict[str, list[float]] = {}
        if self.model.masker and self.model.masker.reads_captions:
            for batch in self.data.plain_batches(split):
                batch = batch.to(self.model.device)
                assert batch.captions is not None
                masks |= frame_weights(self.model.encode(batch.clips, batch.captions)[1], batch)
        return masks

    def _write_scores(self, trainer: pl.Trainer, split: str) -> None:
        model, outcome = self.model, self.model.outcome
        assert outcome
        trained_on = model.trained_on | model.evaluator.partners_trained_on()
        write_scores(
            self.folder, split, outcome, self.data, trained_on, step=model.batches_done, figures=model.diagnostics
        )
        log_scores(trainer.loggers, self.folder, split, outcome, self.data.corpus.splits[split].clips)
