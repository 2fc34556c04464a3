"""The work behind `vidcap run`, `extract` and LightningCLI's subcommands."""

import logging
from collections.abc import Sequence

import pytorch_lightning as pl
from torch.utils.data import DataLoader

from vidcap.data_modules import CaptionDataModule
from vidcap.runs.config import Experiment
from vidcap.runs.folder import RunFolder
from vidcap.runs.lightning_cli import ExperimentCLI

log = logging.getLogger(__name__)


def run(experiment: Experiment, fresh: bool = False, test: bool = True) -> RunFolder | None:
    """Prepare, fit, then validate and test the best checkpoint, skipping what is done. None on other processes."""
    with ExperimentCLI(experiment, fresh=fresh) as cli:
        folder = cli.folder
        if folder.finished(test):
            if cli.main_process:
                cli.download()
                cli.datamodule.setup("fit")
                cli.recording.check_inputs(training=False, processes=1)
                log.info("This run is finished; pass --fresh to do it again")
            return folder if cli.main_process else None
        cli.fit()
        cli.evaluate("validate")
        if test and folder.has_test_clips:
            cli.evaluate("test")
        return folder if cli.main_process else None


def run_subcommand(experiment: Experiment, subcommand: str, arguments: Sequence[str], fresh: bool) -> RunFolder | None:
    with ExperimentCLI(experiment, subcommand, arguments, fresh and subcommand == "fit") as cli:
        if subcommand == "fit":
            cli.fit()
        elif subcommand == "predict":
            log.info("Captions: %s", cli.predict())
        else:
            cli.evaluate(subcommand)
        return cli.folder if cli.main_process else None


class _Extraction(pl.LightningModule):
    """Borrows Lightning's launcher, so that extraction is shared out as training would be."""

    def __init__(self, data: CaptionDataModule) -> None:
        super().__init__()
        self.data = data

    def setup(self, stage: str) -> None:
        self.data.trainer = self.trainer
        self.data.setup("fit")

    def predict_step(self, batch: object) -> None:
        """All is done in `setup`."""

    def predict_dataloader(self) -> DataLoader:
        return DataLoader(range(self.trainer.world_size))  # type: ignore[arg-type]


def extract(experiment: Experiment) -> None:
    cli = ExperimentCLI(experiment)
    trainer = cli.build_trainer(logger=False, enable_progress_bar=False, enable_checkpointing=False)
    cli.main_process = trainer.is_global_zero
    cli.download()
    trainer.predict(_Extraction(cli.datamodule), return_predictions=False)
    for name, store in cli.datamodule.corpus.main.stores.items() if trainer.is_global_zero else ():
        print(f"{name}: {store.folder}")
