"""Which run an experiment means, and what it starts from."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from vidcap.config.experiment import Experiment
from vidcap.config.lightning_cli import ExperimentCLI
from vidcap.core.checkpoint_files import read_checkpoint
from vidcap.core.files import digest, runs_dir
from vidcap.core.run import BEST, LAST, Run, has_same_code, weights_hash
from vidcap.core.settings import LENGTH_KEYS, SEARCH_KEYS, Settings, differences, is_shorter, length_of, without
from vidcap.data_modules import CaptionDataModule
from vidcap.errors import VidcapError, require, some
from vidcap.trained.locations import is_hub_name, locate

log = logging.getLogger(__name__)


@dataclass
class Start:
    """A command's run, which may not exist yet."""

    experiment: Experiment
    run: Run
    extra: Settings = field(default_factory=dict)  # a hash of the `checkpoint` to go on from, or the `weights` to score
    path: Path | None = None  # of that checkpoint or those weights
    origin: dict[str, Any] = field(default_factory=dict)  # the record of the run that the checkpoint is from

    @property
    def settings(self) -> Settings:
        return self.experiment.settings | self.extra

    def changes(self, recorded: Settings) -> list[str]:
        """The settings in which a run is another. One that it is too old to have counts as being at its default."""
        ignored = {*(self.experiment.defaults - recorded.keys()), *(() if "weights" in self.extra else SEARCH_KEYS)}
        return [key for key in differences(recorded, self.settings) if key not in ignored]

    def conflicts(self) -> list[str]:
        """With the run that is in the folder. One that went on from a checkpoint need not name that again."""
        return [key for key in self.changes(self.run.settings) if key != "checkpoint" or key in self.extra]

    def other_search(self) -> Settings:
        """The search settings that a training run was started with, where the experiment's differ."""
        with suppress(VidcapError):  # no run, or a damaged one, which opening it will say
            recorded = {} if self.conflicts() else self.run.settings
            return {
                key: recorded[key]
                for key in differences(recorded, self.settings)
                if key in set(SEARCH_KEYS) & {*recorded}
            }
        return {}


def find(experiment: Experiment, extra: Settings | None = None, path: Path | None = None) -> Start:
    """The folder is named by a hash of the resolved settings, but a search is no part of a run that trains.

    Where there is none yet, the run may have been started with its paths written another way, with its data somewhere
    else, or by an earlier release.
    """
    extra, given = extra or {}, experiment.config.get("run_dir")
    hashed = without(experiment.settings | extra, ["seed", *(() if "weights" in extra else SEARCH_KEYS)])
    folder = Path(given or runs_dir() / experiment.name / f"seed{experiment.seed}-{digest(hashed)[:8]}")
    start = Start(experiment, Run(folder.expanduser().absolute()), extra, path)
    if given or start.run.exists:
        return start
    for other, recorded in _other_runs(experiment):
        if not start.changes(recorded) and has_same_inputs(other, experiment):
            return replace(start, run=other)
    return start


def _other_runs(experiment: Experiment) -> Iterator[tuple[Run, Settings]]:
    """Those under the experiment's name and seed, each with its settings."""
    for path in sorted((runs_dir() / experiment.name).glob(f"seed{experiment.seed}-*/")):
        with suppress(VidcapError):  # damaged, or not a run
            yield Run(path), Run(path).settings


def _moves(run: Run, experiment: Experiment) -> list[tuple[str, str]]:
    """The old and the new place of each input that is now somewhere else."""
    before = run.record.get("places", {})
    places = experiment.places.items()
    searching = () if run.only_scores else SEARCH_KEYS
    return [(before[key], new) for key, new in places if before.get(key, new) != new and not key.startswith(searching)]


def has_same_inputs(run: Run, experiment: Experiment) -> bool:
    """Whether the experiment's paths lead where the run's did, or to what has been moved away from there."""
    moves = _moves(run, experiment)
    if not moves:
        return True
    if not run.record.get("inputs") or any(os.path.exists(old) or not os.path.exists(new) for old, new in moves):
        return False
    try:
        check(run, experiment, accept_code=True)
    except VidcapError:
        return False
    return True


def inputs_of(experiment: Experiment, data: object) -> dict[str, str]:
    """Hashes of the clips that are set up, and of other models. A model that has been deleted since is left out."""
    if not isinstance(data, CaptionDataModule):
        return {"data.root": experiment.places["data.root"]}  # Visual Genome's images have no fingerprint
    inputs = data.inputs()
    for key, place in experiment.places.items():
        if key.startswith("model.") and (os.path.exists(place) or is_hub_name(place)):
            inputs[key] = weights_hash(locate(place))
    return inputs


def check(run: Run, experiment: Experiment, accept_code: bool) -> None:
    """Refuse a run whose code, data, features or other models have changed. This reads the data, with no trainer."""
    run.check(accept_code=accept_code)
    cli = ExperimentCLI(experiment)
    if isinstance(cli.datamodule, CaptionDataModule):
        cli.datamodule.learner = cli.model
        cli.datamodule.setup("score" if run.only_scores else "fit")
    run.check(inputs_of(experiment, cli.datamodule), accept_code)


def start_of_training(experiment: Experiment, accept_code: bool = False) -> Start:
    """Training goes on from the run's own last checkpoint. Any other that `ckpt_path` names makes another run."""
    home, given = find(experiment), experiment.config.get("ckpt_path")
    checkpoint = _named(given, home.run, LAST) if given else home.run.path / LAST
    if checkpoint.resolve() == (home.run.path / LAST).resolve():
        return home
    require(checkpoint.is_file(), f"{checkpoint}: no such checkpoint")
    remedy = f"start a new training from its weights with model.init_from={given}"
    content, holder = read_checkpoint(checkpoint), Run.holding(checkpoint)
    require("optimizer_states" in content, f"{checkpoint}: holds only weights; name a last.ckpt, or {remedy}")
    origin = holder.record if holder else content.get("vidcap_run", {})
    require(origin, f"{checkpoint}: does not say how it was trained; {remedy}")

    # The optimiser, the vocabulary and the callbacks come from the checkpoint, whatever the experiment says.
    changed = [key for key in home.changes(origin["settings"]) if key != "checkpoint"]
    fixed = [key for key in changed if not key.startswith("trainer.") or key == "trainer.callbacks"]
    require(not fixed, f"{checkpoint} was trained with another {some(fixed)}, which cannot change now; {remedy}")
    require(
        accept_code or has_same_code(origin),
        f"{checkpoint} was trained by other source code; pass --accept-code to go on all the same, or {remedy}",
    )
    return replace(_beside(home, checkpoint, "checkpoint"), origin=origin)


def start_of_scoring(experiment: Experiment, accept_code: bool = False) -> Start:
    """A run's best weights are scored into its own folder. With other weights, settings or code, it is another run."""
    home, given = find(experiment), experiment.config.get("ckpt_path")
    if given:
        weights = _named(given, home.run, BEST)
    else:
        require(home.run.exists, f"{home.run.path}: no run of this config; run `vidcap fit` first, or pass --ckpt_path")
        weights = home.run.checkpoint
    require(weights.exists(), f"{weights}: no such checkpoint")
    is_own = weights.resolve() == (home.run.path / BEST).resolve() and not home.other_search()
    if is_own and not (given and (home.conflicts() or not (accept_code or home.run.has_same_code))):
        return home
    return _beside(home, weights, "weights")


def result_of(experiment: Experiment) -> Start:
    """The run that has, or will have, the scores that `vidcap run` prints."""
    home = find(experiment)
    return start_of_scoring(experiment) if home.other_search() and home.run.fitted else home


def _named(given: str, home: Run, which: Path) -> Path:
    if given in ("best", "last"):
        return home.path / (BEST if given == "best" else LAST)
    if which == LAST and Path(given).expanduser().is_dir():
        return Run.find(given).path / LAST
    return locate(given).absolute()


def _beside(home: Start, path: Path, role: str) -> Start:
    experiment = home.experiment
    if home.run.has_trained and path.resolve().is_relative_to(home.run.path.resolve()):
        experiment = replace(experiment, config=experiment.config | {"run_dir": None})  # which is taken
    return find(experiment, {role: weights_hash(path)}, path)


def mention_shorter_run(start: Start) -> None:
    """The longest one of the same experiment that was set to stop earlier, and can be gone on from."""
    found = []
    for other, recorded in _other_runs(start.experiment):
        is_alike = set(start.changes(recorded)) <= {*LENGTH_KEYS, "checkpoint"} and not _moves(other, start.experiment)
        if is_alike and is_shorter(recorded, start.settings) and (other.path / LAST).exists():
            limits = ", ".join(f"{key}={recorded[key]}" for key in LENGTH_KEYS if key in recorded)
            found.append(([length_of(recorded, key) for key in LENGTH_KEYS], limits, shlex.quote(str(other.path))))
    if found:
        message = "This run starts from zero, but a shorter one exists (%s). To go on from that, add --ckpt_path=%s"
        log.info(message, *max(found)[1:])
