"""The work behind `vidcap run`, `decode`, `extract` and LightningCLI's subcommands, each as the list of its steps.

Those with a run return it on the main process, and None on the others.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace

import pytorch_lightning as pl
from torch.utils.data import DataLoader

from vidcap.config.experiment import Experiment
from vidcap.config.lightning_cli import ExperimentCLI
from vidcap.config.merging import Config
from vidcap.core.checkpoint_files import read_checkpoint
from vidcap.core.devices import announce, gather
from vidcap.core.files import write_json
from vidcap.core.run import FORMAT, Run, weights_hash
from vidcap.data_modules import CaptionDataModule
from vidcap.data_modules.download import NotDownloaded
from vidcap.errors import require
from vidcap.features.pretrained import trusting
from vidcap.metrics.java import check_java
from vidcap.readers.predictions import write_captions
from vidcap.runs import finding, plan
from vidcap.runs.measuring import add_measures
from vidcap.runs.reopening import experiment_of_model
from vidcap.runs.session import Session
from vidcap.trained import TrainedModel

STAGES = {"val": "validate", "test": "test"}

log = logging.getLogger(__name__)


def run(
    experiment: Experiment, fresh: bool = False, accept_code: bool = False, score: bool = True, test: bool = True
) -> Run | None:
    """Fit, then validate and test the best checkpoint, skipping what is done. Without `score`, only fit."""
    start = finding.start_of_training(experiment, accept_code)
    if not fresh and (search := start.other_search()):  # which trains nothing more
        trained = _train(replace(start, experiment=_with(experiment, search)), fresh, accept_code, splits=())
        if not score:
            return trained
        experiment = replace(experiment, config=experiment.config | {"ckpt_path": str(start.run.path)})
        return _score(finding.start_of_scoring(experiment, accept_code), fresh, accept_code, _splits(test))
    return _train(start, fresh, accept_code, _splits(test) if score else ())


def rehearsal(experiment: Experiment, folder: str) -> Experiment:
    """For `fast_dev_run`, whose one step should be of the last phase."""
    warmup = {f"model.{key}": 0 for key in ("warmup_epochs", "warmup_steps") if key in experiment.options("model")}
    experiment = _with(experiment, warmup)
    return replace(experiment, config=experiment.config | {"run_dir": folder})


def _splits(test: bool) -> tuple[str, ...]:
    return ("val", "test") if test else ("val",)


def _with(experiment: Experiment, settings: Config) -> Experiment:
    options = experiment.options("model") | {key.removeprefix("model."): value for key, value in settings.items()}
    return replace(
        experiment, config=experiment.config | {"model": experiment.config["model"] | {"init_args": options}}
    )


def _train(start: finding.Start, fresh: bool, accept_code: bool, splits: Sequence[str]) -> Run | None:
    session = Session(start, fresh, accept_code)
    if not session.fitted:
        plan.check(session)
    with session.held():
        if session.fitted:
            _review(session)
        if session.fitted and (session.finished("test" in splits) or not splits):
            log.info("This run is finished; pass --fresh to do it again")
            return _finish(session)
        with session.working():
            done = set(session.run.results) if session.fitted else set()
            if not session.fitted:
                if session.main_process and session.evaluation and not session.data.is_rehearsal:
                    log.info("%s", plan.describe(session, splits))
                session.fit()
            if session.evaluation:
                _evaluate(session, [split for split in splits if split not in done])
                session.log_model_if_asked()
            elif session.main_process:
                figures = read_checkpoint(session.run.checkpoint)["vidcap"]["figures"]
                write_json(session.run.path / "results.json", {"format": FORMAT, "figures": figures})
        return _finish(session)


def _review(session: Session) -> None:
    """What is done stands only with its weights, and with the inputs that it began with."""
    assert session.run.checkpoint
    if session.evaluation:
        session.data.setup("fit")
    if session.main_process:
        session.run.check(finding.inputs_of(session.experiment, session.data), accept_code=True)


def _evaluate(session: Session, splits: Sequence[str]) -> None:
    if splits:
        session.load_model()
    for split in splits:
        if session.data.corpus.splits[split] and getattr(session.trainer, f"limit_{split}_batches"):
            session.evaluate(STAGES[split])


def _finish(session: Session) -> Run | None:
    if not session.main_process:
        return None
    if not session.data.is_rehearsal:
        add_measures(session.run, session.config.get("measures"))
    return session.run


def _score(start: finding.Start, fresh: bool, accept_code: bool, splits: Sequence[str]) -> Run | None:
    """Score what is not yet scored of these splits, into a folder of its own."""
    session = Session(start, fresh, accept_code)
    check_java()
    with session.held():
        session.data.setup("score")
        require(
            any(map(session.data.corpus.splits.get, splits)), f"{session.data.root}: no {' or '.join(splits)} clips"
        )
        if session.main_process:
            session.run.check(finding.inputs_of(session.experiment, session.data), accept_code=True)
        done = set() if fresh else set(session.run.results)
        if due := [split for split in splits if split not in done and session.data.corpus.splits[split]]:
            with session.working():
                _evaluate(session, due)
        return _finish(session)


def start_of_decoding(source: str, overrides: Sequence[Config], trust: bool) -> finding.Start:
    with trusting(trust):
        model = TrainedModel.load(source, trust)
    assert model.path
    experiment = experiment_of_model(source, model, overrides, trust)
    return finding.find(experiment, {"weights": weights_hash(model.path)}, model.path.absolute())


def decode(
    source: str, overrides: Sequence[Config], test: bool, fresh: bool, accept_code: bool, trust: bool
) -> Run | None:
    """Score a trained model with another search or on other data. The model's own folder is only read."""
    return _score(start_of_decoding(source, overrides, trust), fresh, accept_code, _splits(test))


def evaluate(experiment: Experiment, stage: str, fresh: bool = False, accept_code: bool = False) -> Run | None:
    """`validate`, `test` or `predict`, with the run's best checkpoint or the one that `ckpt_path` names."""
    start = finding.start_of_scoring(experiment, accept_code)
    require(start.extra or not fresh, "--fresh would set aside the weights to be scored; pass it to `vidcap fit`")
    session = Session(start, fresh, accept_code)
    require(session.evaluation, f"{experiment.origin} makes no captions; use `vidcap run` or `vidcap fit`")
    check_java()
    with session.held():
        session.load_model()
        with session.working():
            outputs = session.evaluate(stage)
        shares = gather(outputs) if stage == "predict" else []
        if shares and session.main_process:
            captions = {clip: text for share in shares for batch in share for clip, text in batch.items()}
            write_captions(session.run.split_file("test", "predictions"), dict(sorted(captions.items())))
            log.info("Captions: %s", session.run.split_file("test", "predictions"))
        return _finish(session)


def dry_run(experiment: Experiment, fresh: bool, accept_code: bool, test: bool) -> str:
    """What `run` would do. It writes no run and no features, and fetches only the models that it must time."""
    session = Session(finding.start_of_training(experiment, accept_code), fresh, accept_code)
    require(session.evaluation, f"{experiment.origin} makes no captions, and has no plan")
    if session.run.exists and not fresh:
        session.check_settings()
        session.run.check(accept_code=accept_code or not session.run.has_trained)
    if session.finished(test) and not session.start.other_search():
        return f"Nothing to do: {session.run.path} is finished"
    plan.check(session)
    session.data.may_download = False
    try:
        session.data.prepare_data()
    except NotDownloaded as address:
        return f"Download {address}\nThe rest depends on the data; `vidcap extract` fetches it, with its features"
    with trusting(session.trust):
        return f"{plan.describe(session, _splits(test))}\nRun folder: {session.run.path}"


def extract(experiment: Experiment) -> None:
    cli = ExperimentCLI(experiment)
    trainer, data = cli.build_bare_trainer(), cli.datamodule
    data.learner, data.trainer = cli.model, trainer
    with trusting(bool(experiment.options("model").get("trust"))):
        if trainer.is_global_zero:
            data.prepare_data()
            if isinstance(data, CaptionDataModule):
                data.survey("fit")
                with data.forecasting() as costs:
                    log.info("%s", plan.summary(costs, trainer))
        announce("Extracting features", trainer.strategy.root_device)
        trainer.predict(_Extraction(data), return_predictions=False)
    if trainer.is_global_zero:
        for name, store in data.stores.items():
            print(f"{name}: {store.folder}")


class _Extraction(pl.LightningModule):
    """Borrows Lightning's launcher, so that extraction is shared out as training would be."""

    def __init__(self, data: pl.LightningDataModule) -> None:
        super().__init__()
        self.data = data

    def setup(self, stage: str) -> None:
        self.data.setup("fit")

    def predict_step(self, batch: object) -> None:
        """All is done in `setup`."""

    def predict_dataloader(self) -> DataLoader:
        return DataLoader(range(self.trainer.world_size))  # type: ignore[arg-type]
