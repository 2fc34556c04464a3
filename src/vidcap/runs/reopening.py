"""From a run's folder back to its experiment."""

import os
from collections.abc import Iterable
from pathlib import Path

from vidcap.config.experiment import Config, Experiment, load_experiment, make_importable, nested, parse_override
from vidcap.errors import VidcapError, require
from vidcap.runs.folder import RunFolder
from vidcap.runs.identity import essentials, has_same_inputs, recorded_places
from vidcap.runs.settings import paths_of


def folder_of(run_or_checkpoint: str | Path) -> RunFolder | None:
    """The run that is named, that holds the named checkpoint, or that is the only one in the named folder."""
    path = Path(run_or_checkpoint).expanduser().absolute()
    require(path.exists(), f"{run_or_checkpoint}: no such run folder or checkpoint")
    if path.is_file():
        holders = (RunFolder(parent) for parent in path.parents[:3])
        return next((holder for holder in holders if holder.exists), None)
    if RunFolder(path).exists:
        return RunFolder(path)

    runs = [RunFolder(record.parent) for record in sorted(path.glob("*/run.json"))]
    runs = [run for run in runs if run.has_trained]
    if len(runs) > 1:
        raise VidcapError(f"{run_or_checkpoint}: holds {len(runs)} runs; name one, such as {runs[0].path}")
    return runs[0] if runs else None


def experiment_of_run(run: str | Path, overrides: Iterable[Config] = ()) -> Experiment:
    """A run's experiment, from any working directory. `run_dir` is that run's unless the overrides make it another."""
    folder = folder_of(run)
    if not folder:
        raise VidcapError(f"{run}: not in a run folder, so nothing says which data to use; pass --config too")
    record, file = folder.record, str(folder.path / "config.yaml")
    make_importable(record.get("import_path", []))

    # Release 0.1.0 left `--key+=value` out of config.yaml.
    own = [{"run_dir": None}, *map(parse_override, record["settings"].get("arguments", []))]
    own += _relocations(folder, load_experiment([file], own))
    experiment = load_experiment([file], [*own, *overrides])
    experiment.import_path = list(dict.fromkeys([str(Path.cwd()), *record.get("import_path", [])]))

    settings = essentials(experiment) | {"seed": experiment.seed}
    if not folder.differences(settings) and has_same_inputs(folder, experiment, settings):
        experiment.config["run_dir"] = experiment.config["run_dir"] or str(folder.path)
    return experiment


def _relocations(folder: RunFolder, experiment: Experiment) -> list[Config]:
    """Overrides for the paths that do not lead, from here, to where the run last found its inputs."""
    places, written = recorded_places(folder, experiment), paths_of(folder.record["settings"])
    overrides = []
    for key, place in places.items():
        path = os.path.expanduser(written.get(key, ""))
        from_here, from_root = os.path.realpath(path), os.path.realpath(Path(places["data.root"], path))
        follows_root = key != "data.root" and from_root == place
        if os.path.exists(place) and from_here != place and not follows_root:
            overrides.append(nested(key, place))
    return overrides
