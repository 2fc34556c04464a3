"""The runs that a study needs, and the order that they need each other in."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vidcap.core.checkpoint_files import LAST
from vidcap.core.errors import VidcapError, require, unknown
from vidcap.methods import SemiSupervised
from vidcap.runs.config import Config, Experiment, load_experiment, merge
from vidcap.runs.folder import RunFolder
from vidcap.runs.identity import class_of, completed, run_folder
from vidcap.studies.plan import Arm, Study

WARMUP = "warmup"


@dataclass(eq=False)
class Job:
    arm: str
    seed: int
    experiment: Experiment
    test: bool
    after: list["Job"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.folder: RunFolder = run_folder(self.experiment)[0]
        self.stage: int = max((job.stage + 1 for job in self.after), default=0)

    @property
    def finished(self) -> bool:
        return self.folder.finished(self.test)

    def __str__(self) -> str:
        return f"{self.arm}, seed {self.seed}"


def make_jobs(study: Study, test: bool) -> list[Job]:
    """Seed by seed, so that a study stopped half-way has whole comparisons."""
    jobs: dict[Path, Job] = {}
    for seed in study.file.seeds:
        earlier: dict[str, Job] = {}
        for arm in study.arms:
            try:
                job = _job(study, arm, seed, test, earlier)
            except VidcapError as error:
                raise VidcapError(f"{study.path}, arm {arm.name}: {error}") from None
            job.after = [jobs.setdefault(other.folder.path, other) for other in job.after]
            earlier[arm.name] = jobs.setdefault(job.folder.path, job)
    return list(jobs.values())


def _job(study: Study, arm: Arm, seed: int, test: bool, earlier: dict[str, Job]) -> Job:
    after: list[Job] = []

    def linked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: linked(item) for key, item in value.items()}
        if isinstance(value, list):
            return [linked(item) for item in value]
        if not (isinstance(value, str) and value.startswith("@")):
            return value
        if value[1:] not in earlier:
            raise unknown("earlier arm", value[1:], earlier)
        after.append(earlier[value[1:]])
        return str(after[-1].folder.path)

    overrides = [*map(linked, arm.overrides), {"seed": seed + arm.seed_offset}, _naming(study, arm.name)]
    experiment = load_experiment([arm.base], overrides, beside=study.path)
    require(not experiment.config.get("run_dir"), "run_dir cannot be set in a study; use VIDCAP_RUNS")
    if study.file.share_warmup and issubclass(class_of(experiment, "model"), SemiSupervised):
        experiment = _after_shared_warmup(study, experiment, seed, after)
    return Job(arm.name, seed, experiment, test, after)


def _naming(study: Study, arm: str) -> Config:
    return {"name": f"{study.name}/{arm}", "wandb": {"group": study.name, "job_type": arm}}


def _after_shared_warmup(study: Study, experiment: Experiment, seed: int, after: list[Job]) -> Experiment:
    """Make the warm-up a run of its own. Arms with equal warm-ups get the same folder, and so share it."""
    options = completed(experiment)["model"]["init_args"]
    epochs, total = options["warmup_epochs"], experiment.config.get("trainer", {}).get("max_epochs")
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
    warmup = replace(experiment, config=merge(experiment.config, supervised | _naming(study, WARMUP)))
    start = [job for job in after if str(job.folder.path) == options["init_from"]]
    after.append(Job(WARMUP, seed, warmup, test=False, after=start))
    joint = {
        "model": {"init_args": {"warmup_epochs": 0, "init_from": str(after[-1].folder.path / LAST)}},
        "trainer": {"max_epochs": total - epochs},
    }
    return replace(experiment, config=merge(experiment.config, joint))
