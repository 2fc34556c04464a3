"""The command that says how an experiment's data is read, and what is wrong with it."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from vidcap.cli.options import Commands, add_command, add_file
from vidcap.config.experiment import Experiment, load_experiment
from vidcap.config.layers import parse_override
from vidcap.config.yaml_files import catalogue
from vidcap.core.progress import quietly
from vidcap.errors import require

if TYPE_CHECKING:
    from vidcap.core.clip import Clip
    from vidcap.data_modules import CaptionDataModule

SHOWN = 10  # faults of each kind, unless all are asked for


def register(commands: Commands) -> None:
    command = add_command(commands, "check", check, "say how the data is read, and find faulty videos")
    add_file(command)
    command.add_argument("--all", action="store_true", help=f"list every fault, not the first {SHOWN} of each kind")


def check(options: argparse.Namespace) -> int:
    experiment = _experiment(options)
    from vidcap.config.lightning_cli import ExperimentCLI
    from vidcap.data_modules import CaptionDataModule, Demo, leaks, selection

    data = ExperimentCLI(experiment).datamodule
    require(isinstance(data, CaptionDataModule), f"{experiment.origin} has no video clips to check")
    if isinstance(data, Demo):
        data.download()  # which only renders it

    listed = _read_quietly(data)
    clips = selection.with_captions(listed)
    if data.train_list:
        clips = selection.keep_listed(clips, Path(data.train_list))
    obstacles = _report(data, clips, data.rows(listed), options.all, data.max_missing)
    for split in ("train", "val"):
        if all(clip.split != split for clip in clips):
            obstacles.append(f"there are no {split} clips")

    for pool in data.pools:
        pooled = _read_quietly(pool)
        kept = leaks.without_shared_sources(selection.as_pool(pooled), listed, str(pool.root))
        obstacles += _report(pool, kept, pool.rows(pooled), options.all, data.max_missing)

    require(not obstacles, f"a run would stop: {'; '.join(obstacles)}")
    return 0


def _experiment(options: argparse.Namespace) -> Experiment:
    """A folder or a caption file stands for `supervised_folder` on it."""
    overrides = [parse_override(text) for text in options.overrides]
    path = Path(options.name)
    if path.is_dir() and options.name not in catalogue(""):
        data = {"root": str(path)}
    elif path.is_file() and path.suffix.lower() not in (".yaml", ".yml", ""):
        data = {"root": str(path.parent), "captions": str(path)}
    else:
        return load_experiment([options.name], overrides)
    return load_experiment(["supervised_folder"], [{"data": data}, *overrides])


def _read_quietly(data: "CaptionDataModule") -> list["Clip"]:
    """Without logging the account, as this command prints it."""
    with quietly():
        return data.read_clips()


def _report(
    data: "CaptionDataModule", clips: list["Clip"], rows: int, everything: bool, max_missing: float
) -> list[str]:
    """Print the account and the faults of one data set, and return those that would stop a run."""
    from vidcap.data_modules import Folder
    from vidcap.data_modules.account import account_of
    from vidcap.data_modules.inspection import Inspection

    heading = data.reading if isinstance(data, Folder) else [f"{data.root}:"]
    print("\n".join([*heading, *account_of(clips)]), flush=True)

    found = Inspection(data, clips, rows)
    kinds = {
        "Missing": found.missing,
        "Unreadable": found.unreadable,
        "Duplicated": found.duplicated,
        "Overlap between splits": found.overlapping,
    }
    for kind, faults in kinds.items():
        print(f"{kind}: {len(faults):,}" if faults else f"{kind}: none")
        for fault in faults if everything else faults[:SHOWN]:
            print(f"  {fault}")
        if len(faults) > SHOWN and not everything:
            print("  ...; --all lists the rest")

    return [
        f"{share:.0%} of the {split} clips are missing or unreadable (data.max_missing is {max_missing})"
        for split, share in found.lost_shares().items()
        if share > max_missing or share == 1
    ]
