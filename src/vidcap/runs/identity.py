"""Reducing an experiment to what decides its results, and finding the folder of its run."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from vidcap.config.experiment import CLASS_SECTIONS, OPTIMIZER_SECTIONS, Experiment
from vidcap.core.checkpoint_files import LAST
from vidcap.core.files import data_dir, digest, runs_dir
from vidcap.core.parts import options_of
from vidcap.errors import VidcapError
from vidcap.runs.classes import class_of, completed
from vidcap.runs.folder import RunFolder
from vidcap.runs.inputs import check_inputs
from vidcap.runs.settings import LENGTH_KEYS, differences, is_shorter, length_of, paths_of, places_of

_WITHOUT_EFFECT = {
    "model": ("trust",),
    "data": ("num_workers", "eval_batch_size", "lighter", "url", "md5"),
    "trainer": (
        "enable_progress_bar",
        "enable_model_summary",
        "log_every_n_steps",
        "logger",
        "profiler",
        "default_root_dir",
    ),
}


def essentials(experiment: Experiment) -> dict[str, Any]:
    """The settings that can change results and are not at their defaults, so new options keep old hashes."""
    config = completed(experiment)
    kept: dict[str, Any] = {}
    for section, without_effect in _WITHOUT_EFFECT.items():
        if section in CLASS_SECTIONS:
            kept[section] = config[section]["class_path"]
            options, values = options_of(class_of(experiment, section)), config[section]["init_args"]
        else:
            options, values = options_of(pl.Trainer), config.get(section, {})
        for key, value in values.items():
            if key not in without_effect and value != options[key].default:
                kept[f"{section}.{key}"] = value

    for section in OPTIMIZER_SECTIONS:
        if config.get(section):
            kept[section] = config[section]["class_path"]
            kept |= {f"{section}.{key}": value for key, value in config[section]["init_args"].items()}
    return kept


def run_folder(experiment: Experiment, extra: dict[str, Any] | None = None) -> tuple[RunFolder, dict[str, Any]]:
    """Where an experiment's run lives, and the settings that identify it.

    The folder is named by a hash of the settings as they are written. Where there is no such folder yet, the run may
    have been started with its paths written another way, or with its data somewhere else.
    """
    hashed = essentials(experiment) | (extra or {})
    settings = hashed | {"seed": experiment.seed}
    given = experiment.config.get("run_dir")
    path = Path(given or runs_dir() / experiment.name / f"seed{experiment.seed}-{digest(hashed)[:8]}")
    folder = _as_sought(path.expanduser().absolute(), experiment, settings)
    if given or folder.exists:
        return folder, settings

    for other, recorded in _other_runs(experiment):
        if not differences(recorded, settings) and has_same_inputs(other, experiment, settings):
            return _as_sought(other.path, experiment, settings), settings
    return folder, settings


def has_same_inputs(run: RunFolder, experiment: Experiment, settings: dict[str, Any]) -> bool:
    """Whether the experiment's paths lead where the run's did, or to what has been moved away from there."""
    moves = _moves(run, experiment, settings)
    if not moves:
        return True
    if "val clips" not in run.record.get("inputs", {}):
        return False
    if any(os.path.exists(old) or not os.path.exists(new) for old, new in moves):
        return False
    try:
        check_inputs(_as_sought(run.path, experiment, settings), experiment)
    except VidcapError:
        return False
    return True


def shorter_run(experiment: Experiment, settings: dict[str, Any]) -> RunFolder | None:
    """The longest run of the same experiment that was set to stop earlier, and can be gone on from."""
    found = []
    for other, recorded in _other_runs(experiment):
        if is_shorter(recorded, settings) and (other.path / LAST).exists() and not _moves(other, experiment, settings):
            found.append(([length_of(recorded, key) for key in LENGTH_KEYS], other.path))
    return RunFolder(max(found)[1]) if found else None


def recorded_places(run: RunFolder, experiment: Experiment) -> dict[str, str]:
    """Where a run last found its inputs. Release 0.1.0 noted only the working directory, as the first import path."""
    record = run.record
    directory = Path(next(iter(record.get("import_path", [])), Path.cwd()))
    return record.get("places") or places_of(record["settings"], directory, _default_root(experiment))


def _moves(run: RunFolder, experiment: Experiment, settings: dict[str, Any]) -> list[tuple[str, str]]:
    """The old and the new place of each input that is now somewhere else."""
    before = recorded_places(run, experiment)
    now = places_of(settings, Path.cwd(), _default_root(experiment))
    return [(before.get(key, ""), place) for key, place in now.items() if before.get(key) != place]


def _as_sought(path: Path, experiment: Experiment, settings: dict[str, Any]) -> RunFolder:
    return RunFolder(path, paths_of(settings), places_of(settings, Path.cwd(), _default_root(experiment)))


def _default_root(experiment: Experiment) -> Path:
    return data_dir() / getattr(class_of(experiment, "data"), "folder_name", "")


def _other_runs(experiment: Experiment) -> Iterator[tuple[RunFolder, dict[str, Any]]]:
    """The runs under the experiment's name and seed, each with its settings."""
    for path in sorted((runs_dir() / experiment.name).glob(f"seed{experiment.seed}-*/")):
        run = RunFolder(path)
        try:
            yield run, run.record["settings"]
        except VidcapError:
            continue  # damaged, or not a run
