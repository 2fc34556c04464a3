"""The work behind `vidcap run`, `extract` and LightningCLI's subcommands."""

import logging
from collections.abc import Sequence

import pytorch_lightning as pl
from torch.utils.data import DataLoader

from vidcap.core.checkpoint_files import BEST, read_checkpoint
from vidcap.core.errors import require
from vidcap.core.files import write_json
from vidcap.methods import SceneGraphClassifiers
from vidcap.metrics.java import check_java
from vidcap.runs.config import Experiment
from vidcap.runs.folder import FORMAT, RunFolder
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.runs.recording import Recording
from vidcap.runs.session import Session

log = logging.getLogger(__name__)


def run(
    experiment: Experiment,
    fresh: bool = False,
    test: bool = True,
    subcommand: str | None = None,
    arguments: Sequence[str] = (),
) -> RunFolder | None:
    """Fit, then validate and test the best checkpoint, skipping what is done; or do one `subcommand`.

    Returns the run's folder on the main process, and None on the others.
    """
    cli = ExperimentCLI(experiment, subcommand, arguments)
    session, max_epochs = Session(cli), cli.build_trainer(logger=False).max_epochs
    folder, training = session.folder, subcommand in (None, "fit")
    if isinstance(cli.model, SceneGraphClassifiers):
        require(training, f"{experiment.origin} makes no captions; use `vidcap run` or `vidcap fit`")
        _fit_classifiers(session, fresh)
        return folder if session.main_process else None

    if training:
        cli.model.check_plan(cli.datamodule.outline(), max_epochs)
    check_java()
    recording = Recording(folder, cli.model, cli.datamodule)
    with session.held(fresh and training, "CIDEr", [recording]):
        _download(cli, session.main_process)
        if subcommand == "fit":
            session.fit()
        elif subcommand == "predict":
            log.info("Captions: %s", session.predict())
        elif subcommand:
            session.evaluate(subcommand)
        elif not folder.finished(test):
            session.fit()
            session.evaluate("validate")
            if test and folder.has_test_clips:
                session.evaluate("test")
        elif session.main_process:
            cli.datamodule.setup("fit")
            recording.check_inputs(processes=None)
            log.info("This run is finished; pass --fresh to do it again")
    return folder if session.main_process else None


def _download(cli: ExperimentCLI, main_process: bool) -> None:
    """Before other processes start, as they would time out waiting for a long download."""
    cli.datamodule.learner = cli.model
    if main_process:
        cli.datamodule.prepare_data()


def _fit_classifiers(session: Session, fresh: bool) -> None:
    with session.held(fresh, "accuracy"):
        session.fit()
        if session.main_process:
            figures = read_checkpoint(session.folder.path / BEST)["vidcap"]["figures"]
            write_json(session.folder.path / "results.json", {"format": FORMAT, "figures": figures})


class _Extraction(pl.LightningModule):
    """Borrows Lightning's launcher, so that extraction is shared out as training would be."""

    def __init__(self, data: pl.LightningDataModule) -> None:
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
    _download(cli, trainer.is_global_zero)
    trainer.predict(_Extraction(cli.datamodule), return_predictions=False)
    for name, store in cli.datamodule.stores.items() if trainer.is_global_zero else ():
        print(f"{name}: {store.folder}")
