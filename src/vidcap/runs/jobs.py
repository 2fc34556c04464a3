"""The work behind `vidcap run`, `extract` and LightningCLI's subcommands, each as the list of its steps.

Those with a run return its folder on the main process, and None on the others.
"""

import logging

import pytorch_lightning as pl
from torch.utils.data import DataLoader

from vidcap.config.experiment import Experiment
from vidcap.core.checkpoint_files import BEST, read_checkpoint
from vidcap.core.devices import announce, gather
from vidcap.core.files import write_json
from vidcap.errors import require
from vidcap.metrics.java import check_java
from vidcap.readers.predictions import write_captions
from vidcap.runs.classes import completed
from vidcap.runs.folder import FORMAT, RunFolder
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.runs.measuring import add_measures
from vidcap.runs.session import Session
from vidcap.runs.staleness import check_finished

log = logging.getLogger(__name__)


def run(experiment: Experiment, fresh: bool = False, score: bool = True, test: bool = True) -> RunFolder | None:
    """Fit, then validate and test the best checkpoint, skipping what is done. Without `score`, only fit."""
    session = Session(experiment, training=True, fresh=fresh)
    if not session.makes_captions:
        return _fit_classifiers(session)

    session.model.check_plan(session.data.outline(), session.trainer.max_epochs)
    check_java()
    with session.held():
        _download(session.cli, session.main_process)
        if session.finished(test) or (session.fitted and not score):
            _review(session)
            _add_measures(session)
            return _folder(session)

        with session.working():
            session.fit()
            if score:
                session.evaluate("validate")
            if score and test and session.folder.has_test_clips:
                session.evaluate("test")
            session.log_model_if_asked()
        _add_measures(session)
    return _folder(session)


def evaluate(experiment: Experiment, stage: str) -> RunFolder | None:
    """`validate`, `test` or `predict`, with the run's best checkpoint or the one that `ckpt_path` names."""
    session = Session(experiment, training=False)
    require(session.makes_captions, f"{experiment.origin} makes no captions; use `vidcap run` or `vidcap fit`")
    check_java()
    with session.held():
        _download(session.cli, session.main_process)
        with session.working():
            outputs = session.evaluate(stage)
            if stage == "predict":
                _write_predictions(session, outputs)
        _add_measures(session)
    return _folder(session)


def extract(experiment: Experiment) -> None:
    completed(experiment)
    cli = ExperimentCLI(experiment)
    trainer = cli.build_bare_trainer()
    _download(cli, trainer.is_global_zero)
    announce("Extracting features", trainer.strategy.root_device)
    trainer.predict(_Extraction(cli.datamodule), return_predictions=False)
    if trainer.is_global_zero:
        for name, store in cli.datamodule.stores.items():
            print(f"{name}: {store.folder}")


def _folder(session: Session) -> RunFolder | None:
    return session.folder if session.main_process else None


def _add_measures(session: Session) -> None:
    if session.main_process:
        add_measures(session.folder, session.experiment.config.get("measures"))


def _download(cli: ExperimentCLI, main_process: bool) -> None:
    """Before other processes start, as they would time out waiting for a long download."""
    cli.datamodule.learner = cli.model
    if main_process:
        cli.datamodule.prepare_data()


def _review(session: Session) -> None:
    if session.main_process:
        for warning in check_finished(session.experiment, session.folder):
            log.warning("%s", warning)
        log.info("This run is finished; pass --fresh to do it again")


def _write_predictions(session: Session, batches: list[dict[str, str]]) -> None:
    shares = gather(batches)
    if not session.main_process:
        return
    captions: dict[str, str] = {}
    for share in shares:
        for batch in share:
            captions |= batch
    path = session.folder.split_file("test", "predictions")
    write_captions(path, dict(sorted(captions.items())))
    log.info("Captions: %s", path)


def _fit_classifiers(session: Session) -> RunFolder | None:
    folder = session.folder
    with session.held():
        if session.main_process:
            folder.check_inputs({"data.root": folder.places["data.root"]})  # its images have no fingerprint
        if session.fitted and folder.results:
            _review(session)
            return _folder(session)

        with session.working():
            session.fit()
            if session.main_process:
                figures = read_checkpoint(folder.path / BEST)["vidcap"]["figures"]
                write_json(folder.path / "results.json", {"format": FORMAT, "figures": figures})
    return _folder(session)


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
