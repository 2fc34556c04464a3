"""The runs that a study needs, and the order that they need each other in."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from vidcap.config.experiment import Experiment, load_experiment
from vidcap.config.merging import Config, merge, nested
from vidcap.core.files import digest, runs_dir, write_text
from vidcap.core.progress import quietly
from vidcap.core.run import LAST, Run, weights_hash
from vidcap.errors import VidcapError, require, unknown
from vidcap.methods import SemiSupervised
from vidcap.runs import finding
from vidcap.runs.reopening import check_decoding_keys
from vidcap.studies.plan import WARMUP, Arm, Study
from vidcap.studies.processes import VIDCAP, Command


@dataclass(eq=False)
class Job:
    """One arm with one seed: a `vidcap run`."""

    arm: str
    seed: int
    experiment: Experiment
    test: bool
    after: list["Job"] = field(default_factory=list)
    accept_code: bool = False

    def __post_init__(self) -> None:
        self.home: Run = self._find_folder()  # where its model is trained
        self.stage: int = max((job.stage + 1 for job in self.after), default=0)

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.seed}"

    @property
    def folder(self) -> Run:
        """Where its scores are, which is elsewhere if the model was trained with another search."""
        return finding.result_of(self.experiment).run if self.home.exists else self.home

    @property
    def finished(self) -> bool:
        return self.folder.finished(self.test)

    @property
    def unblocked(self) -> bool:
        """Whether the jobs that it needs have finished."""
        return all(job.finished for job in self.after)

    @property
    def log_file(self) -> Path:
        return self._beside_folder(".log")

    def check(self) -> None:
        """Refuse its scores if its code or data have changed."""
        finding.check(self.folder, self.experiment, self.accept_code)

    def command(self, variables: Mapping[str, str] | None = None) -> Command:
        """Write the files that the job's command needs, and return it."""
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        flags = [flag for flag, wanted in (("--no-test", not self.test), ("--accept-code", self.accept_code)) if wanted]
        arguments = [*VIDCAP, *self._arguments(), *flags]

        import_path = filter(None, [os.environ.get("PYTHONPATH"), *self.experiment.import_path])
        return Command(arguments, {"PYTHONPATH": os.pathsep.join(import_path), **(variables or {})}, self.log_file)

    def _find_folder(self) -> Run:
        return finding.find(self.experiment).run

    def _arguments(self) -> list[str]:
        config_file = self._beside_folder(".yaml")
        write_text(config_file, OmegaConf.to_yaml(self.experiment.config))
        return ["run", str(config_file)]

    def _beside_folder(self, suffix: str) -> Path:
        return self.home.path.with_name(self.home.path.name + suffix)


@dataclass(eq=False, kw_only=True)
class DecodeJob(Job):
    """A `vidcap decode` of another job's model. Its experiment is that job's, with the changes."""

    source: Job
    changes: dict[str, Any]  # by dotted key

    @property
    def folder(self) -> Run:
        return self.home

    def check(self) -> None:
        """Its scores are also refused if the other job's model has been trained again."""
        is_current = self.home.settings["weights"] == weights_hash(self.source.home.checkpoint)
        require(is_current, f"{self.home.path}: its scores are not of {self.source} as it is now; pass --fresh")
        super().check()

    def _find_folder(self) -> Run:
        """Not that of a run that trains with the same settings."""
        key = digest([self.source.home.path.name, self.changes])
        return Run(runs_dir() / self.experiment.name / f"seed{self.experiment.seed}-{key[:8]}")

    def _arguments(self) -> list[str]:
        overrides = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in self._settings().items()]
        return ["decode", str(self.source.home.path), *overrides]

    def _settings(self) -> dict[str, Any]:
        return self.changes | {"run_dir": str(self.home.path)}


def make_jobs(study: Study, test: bool, accept_code: bool = False) -> list[Job]:
    """Seed by seed, so that a study stopped half-way has whole comparisons."""
    jobs: dict[Path, Job] = {}
    for seed in study.file.seeds:
        earlier: dict[str, Job] = {}
        for arm in study.arms:
            try:
                job = _job(study, arm, seed, test, earlier)
            except VidcapError as error:
                raise VidcapError(f"{study.path}, arm {arm.name}: {error}") from None
            job.after = [jobs.setdefault(other.home.path, other) for other in job.after]
            earlier[arm.name] = jobs.setdefault(job.home.path, job)
    for job in jobs.values():
        job.accept_code = accept_code
    return list(jobs.values())


def _job(study: Study, arm: Arm, seed: int, test: bool, earlier: dict[str, Job]) -> Job:
    experiment, after = _experiment(study, arm, seed, earlier)

    if arm.decodes:
        source = earlier[arm.decodes.name]
        unchanged, _ = _experiment(study, arm.decodes, seed, earlier)
        changes = _changes(unchanged.config, experiment.config)
        check_decoding_keys([nested(key, value) for key, value in changes.items()])
        return DecodeJob(arm.name, seed, experiment, test, [source, *after], source=source, changes=changes)

    if study.file.share_warmup and issubclass(experiment.class_of("model"), SemiSupervised):
        experiment = _after_shared_warmup(study, experiment, seed, after)
    return Job(arm.name, seed, experiment, test, after)


def _experiment(study: Study, arm: Arm, seed: int, earlier: dict[str, Job]) -> tuple[Experiment, list[Job]]:
    """An arm's experiment, and the jobs that its settings name."""
    named: list[Job] = []
    overrides = _linked(arm.overrides, earlier, named)
    overrides += [{"seed": seed + arm.seed_offset}, _naming(study, arm.name)]

    experiment = load_experiment([arm.base], overrides, beside=study.path)
    require(not experiment.config.get("run_dir"), "run_dir cannot be set in a study; use VIDCAP_RUNS")
    return experiment, named


def _linked(value: Any, earlier: dict[str, Job], named: list[Job]) -> Any:
    """With each "@arm" replaced by the folder of that arm's job, which is added to `named`."""
    if isinstance(value, dict):
        return {key: _linked(item, earlier, named) for key, item in value.items()}
    if isinstance(value, list):
        return [_linked(item, earlier, named) for item in value]
    if not (isinstance(value, str) and value.startswith("@")):
        return value

    arm = value.removeprefix("@")
    if arm not in earlier:
        raise unknown("earlier arm", arm, earlier)
    require(not isinstance(earlier[arm], DecodeJob), f"{arm} trains no model; name the arm that it decodes")
    named.append(earlier[arm])
    return str(earlier[arm].home.path)


def _naming(study: Study, arm: str) -> Config:
    return {"name": f"{study.name}/{arm}", "wandb": {"group": study.name, "job_type": arm}}


def _changes(before: Config, after: Config) -> dict[str, Any]:
    """The overrides that turn one config into the other."""
    old, new = _by_dotted_key(before), _by_dotted_key(after)
    return {key: value for key, value in new.items() if key not in old or old[key] != value}


def _by_dotted_key(config: Config) -> dict[str, Any]:
    """As in `model.beam_size`. An option's own value stays whole."""
    flat = {}
    for section, content in config.items():
        if not isinstance(content, dict):
            flat[section] = content
            continue
        for key, value in (content | content.get("init_args", {})).items():
            if key != "init_args":
                flat[f"{section}.{key}"] = value
    return flat


def _after_shared_warmup(study: Study, experiment: Experiment, seed: int, after: list[Job]) -> Experiment:
    """Make the warm-up a run of its own, and add it to `after`. Equal warm-ups get one folder, so arms share it."""
    options = experiment.options("model")
    epochs = options["warmup_epochs"]
    total = experiment.config.get("trainer", {}).get("max_epochs")
    if not epochs or options["warmup_steps"] or not total or total <= epochs:
        return experiment

    supervised = {
        "model": {
            "class_path": "vidcap.methods.Supervised",
            "init_args": {"schedule": "constant", "ensemble_with": None},
        },
        "data": {"init_args": {"unlabelled": None, "unlabelled_batch_size": 1, "views": 0}},
        "trainer": {"max_epochs": epochs},
    }
    alone = load_experiment([experiment.config], [supervised, _naming(study, WARMUP)], study.path)
    starts_from = [job for job in after if str(job.home.path) == options["init_from"]]
    warmup = Job(WARMUP, seed, replace(alone, import_path=experiment.import_path), test=False, after=starts_from)
    after.append(warmup)

    joint = {
        "model": {"init_args": {"warmup_epochs": 0, "init_from": str(warmup.home.path / LAST)}},
        "trainer": {"max_epochs": total - epochs},
    }
    return replace(experiment, config=merge(experiment.config, joint))


def check_finished(jobs: Iterable[Job]) -> None:
    for job in jobs:
        try:
            with quietly():
                job.check()
        except VidcapError as error:
            raise VidcapError(f"{job}: {error}") from error


def set_aside(study: Study) -> None:
    """Set all its runs aside now. Their commands get no `--fresh`, with which a requeued job would start over."""
    jobs = make_jobs(study, test=False)
    while True:
        paths = {run.path for job in jobs for run in (job.home, job.folder) if run.path.exists()}
        folders = list(map(Run, sorted(paths)))
        with ExitStack() as locks:
            for folder in folders:
                locks.enter_context(folder.locked())  # a run in progress stops this before anything has moved
            for folder in folders:
                folder.set_aside()

        # The same run may have a second folder, under another spelling of its paths.
        jobs = make_jobs(study, test=False)
        if not any(job.home.exists for job in jobs):
            return
