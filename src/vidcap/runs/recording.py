"""The callback that writes a run's inputs, predictions and scores to its folder and its loggers."""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import WandbLogger

from vidcap.annotations.predictions import write_captions
from vidcap.core.checkpoint_files import find_checkpoint
from vidcap.core.files import digest_files, write_json
from vidcap.data_modules import CaptionDataModule
from vidcap.methods import CaptionModule
from vidcap.methods.evaluation import Outcome
from vidcap.metrics.scoring import scoring_method
from vidcap.runs.folder import FORMAT, RunFolder
from vidcap.video.reader import UnreadableVideo, read_frames

TABLE_CLIPS = 40


class Recording(pl.Callback):
    def __init__(self, folder: RunFolder, model: CaptionModule, data: CaptionDataModule) -> None:
        self.folder, self.model, self.data = folder, model, data

    def check_inputs(self, processes: int | None) -> None:
        """`processes` is None unless they are about to train."""
        inputs = {f"{split} clips": value for split, value in self.data.corpus.fingerprints().items()}
        if processes:
            inputs["number of processes"] = str(processes)
        for run in filter(None, (self.model.init_from, *self.model.ensemble_with)):
            if Path(run).exists():
                inputs[run] = next(iter(digest_files([find_checkpoint(run)]).values()))
        self.folder.check_inputs(inputs)

    def setup(self, trainer: pl.Trainer, module: pl.LightningModule, stage: str) -> None:
        if trainer.is_global_zero:
            self.check_inputs(trainer.world_size if stage == "fit" else None)
            # Noted now, as a later start that only evaluates will not read the training clips.
            corpus, account = self.data.corpus, self.folder.record.get("account", {})
            account["missing"] = account.get("missing", {}) | corpus.missing
            if corpus.splits["unlabelled"]:
                account["unlabelled"] = {"clips": len(corpus.splits["unlabelled"]), "left_out": self.data.left_out}
            self.folder.note(account=account)

    # Callbacks run before the module's own hook, which scores. So captions survive a failure of Java.
    def on_validation_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._write_captions(trainer, "val")

    def on_test_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._write_captions(trainer, "test")

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        outcome, chosen = self.model.outcome, self.model.chosen
        if not trainer.is_global_zero or trainer.sanity_checking or not outcome:
            return
        if trainer.state.fn == "fit":
            entry = {"CIDEr": outcome.scores[chosen]["CIDEr"], "captions": outcome.captions[chosen]}
            write_json(self.folder.path / "validations" / f"step{trainer.global_step:08}.json", entry)
        else:
            self._write_scores(trainer, "val")

    def on_test_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.is_global_zero:
            self._write_scores(trainer, "test")

    def _write_captions(self, trainer: pl.Trainer, split: str) -> None:
        outcome, folder = self.model.evaluation.gather(), self.folder
        if not trainer.is_global_zero:
            return
        write_captions(folder.split_file(split, "predictions"), outcome.captions[self.model.chosen])
        write_captions(folder.split_file(split, "references"), outcome.references)
        for system, captions in outcome.captions.items() if len(outcome.captions) > 1 else ():
            write_captions(folder.split_file(split, f"predictions.{system}"), captions)
        details: dict[str, dict[str, Any]] = {
            c.id: {"video": c.video and str(c.video)} for c in self.data.corpus.splits[split].clips
        }
        for batch in self.data.plain_batches(split) if self.model.needs.sentence_model else ():
            for clip, weights in self.model.frame_weights(batch.to(self.model.device)).items():
                details[clip]["frame_weights"] = weights
        write_json(folder.split_file(split, "clips"), details)

    def _write_scores(self, trainer: pl.Trainer, split: str) -> None:
        model, corpus, outcome = self.model, self.data.corpus, self.model.outcome
        assert outcome
        results = {"format": FORMAT, "systems": {}, **self.folder.results, **self.folder.record["account"]}
        coverage = {"clips": len(outcome.references), "listed_clips": corpus.listed[split]}
        results[split] = outcome.scores[model.chosen] | coverage
        for system, scores in outcome.scores.items():
            results["systems"].setdefault(system, {})[split] = scores | coverage
        results |= {"chosen": model.chosen, "step": model.batches_done, "figures": model.figures}
        results |= {"language": self.data.language, "scoring": scoring_method(self.data.language)}
        write_json(self.folder.path / "results.json", results)

        prefix = "test" if split == "test" else "best_val"
        values = {f"{prefix}/{name}": value for name, value in results[split].items()}
        values |= {f"{prefix}/{system}/{k}": v for system, scores in outcome.scores.items() for k, v in scores.items()}
        for logger in trainer.loggers:
            logger.log_metrics(values, model.batches_done)
            if isinstance(logger, WandbLogger):
                logger.log_table(f"{prefix}/captions", *self._table(outcome, split))

    def _table(self, outcome: Outcome, split: str) -> tuple[list[str], list[list[Any]]]:
        import wandb

        others = list(outcome.captions) if len(outcome.captions) > 1 else []
        rows = []
        for clip in self.data.corpus.splits[split].clips[:TABLE_CLIPS]:
            if clip.id in outcome.references:
                try:
                    frame = clip.video and wandb.Image(read_frames(clip.video, 1)[0], file_type="jpg")
                except UnreadableVideo:  # possible with imported features
                    frame = None
                captions = [outcome.captions[system][clip.id] for system in (self.model.chosen, *others)]
                rows.append([clip.id, frame, *captions, "\n".join(clip.captions)])
        return ["clip", "frame", "caption", *others, "references"], rows
