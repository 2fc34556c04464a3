"""One start of a run: holds its folder, and fits and evaluates into it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities import rank_zero_only

from vidcap.annotations.predictions import write_captions
from vidcap.core.checkpoint_files import BEST, LAST, find_checkpoint
from vidcap.core.errors import require
from vidcap.core.files import digest_files
from vidcap.runs.checkpointing import AtomicIO, Checkpoints
from vidcap.runs.identity import code_digest, run_folder
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.runs.loggers import CsvLog, wandb_logger


class Session:
    trainer: pl.Trainer

    def __init__(self, cli: ExperimentCLI) -> None:
        self.cli, self.model, self.data = cli, cli.model, cli.datamodule
        self.main_process = rank_zero_only.rank == 0  # type: ignore[attr-defined]
        # Arguments that were not merged, or another checkpoint than the run's own, make another run.
        appended = [argument for argument in cli.arguments if argument.startswith(("--trainer", "--model", "--data"))]
        extra: dict[str, Any] = {"arguments": appended} if appended else {}
        home = run_folder(cli.experiment, extra)[0].path
        own, given = home / (LAST if cli.subcommand == "fit" else BEST), cli.setting("ckpt_path")
        names = {"best": home / BEST, "last": home / LAST}
        self.checkpoint = find_checkpoint(names.get(str(given), given)).absolute() if given else None
        if self.checkpoint and self.checkpoint.resolve() != own.resolve():
            extra["checkpoint"] = digest_files([self.checkpoint])[self.checkpoint]
        elif cli.subcommand not in (None, "fit"):
            require(own.exists(), f"{own}: no checkpoint for this config; run `vidcap fit` first, or pass --ckpt_path")
        self.folder, self.settings = run_folder(cli.experiment, extra)

    @contextmanager
    def held(self, fresh: bool, monitor: str, callbacks: Sequence[pl.Callback] = ()) -> Iterator[None]:
        """Lock and open the folder, and build the trainer."""
        cli, folder = self.cli, self.folder
        with ExitStack() as stack:
            if self.main_process:
                stack.enter_context(folder.locked())
                folder.open(cli.resolved, self.settings, code_digest(self.model, self.data), fresh)
                folder.note(import_path=cli.experiment.import_path)
            given = cli.setting("trainer")["logger"]
            wandb = None if given is False else wandb_logger(folder, cli.resolved, self.main_process)
            others = given if isinstance(given, list) else [] if isinstance(given, bool | None) else [given]
            self.trainer = cli.build_trainer(
                logger=[CsvLog(folder.path), *filter(None, [wandb]), *others],
                default_root_dir=folder.path,
                callbacks=[*callbacks, Checkpoints(folder.path, cli.resolved.get("checkpoint_minutes", 10), monitor)],
                plugins=[AtomicIO()],
                enable_checkpointing=True,
            )
            failed = True
            try:
                yield
                failed = False
            finally:
                if wandb and wandb._experiment is not None and self.main_process:
                    wandb.experiment.finish(exit_code=int(failed))

    def fit(self) -> None:
        if self.folder.exists and self.folder.record.get("fitted"):
            return
        last = self.folder.path / LAST
        self.trainer.fit(self.model, datamodule=self.data, ckpt_path=last if last.exists() else self.checkpoint)
        if self.main_process:
            self.folder.note(fitted=True)
        self.trainer.strategy.barrier()

    def evaluate(self, stage: str) -> Any:
        options = {} if stage == "predict" else {"verbose": False}
        checkpoint = self.checkpoint or self.folder.path / BEST
        return getattr(self.trainer, stage)(self.model, datamodule=self.data, ckpt_path=checkpoint, **options)

    def predict(self) -> Path:
        """Caption the test clips without scoring them."""
        shares: list[Any] = [self.evaluate("predict")] * self.trainer.world_size
        if self.trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        path = self.folder.split_file("test", "predictions")
        if self.main_process:
            write_captions(path, dict(sorted(item for share in shares for batch in share for item in batch.items())))
        return path
