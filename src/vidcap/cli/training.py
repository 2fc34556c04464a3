"""The commands that take an experiment."""

import argparse
from collections.abc import Sequence

from vidcap.cli.options import Commands, add_command, add_file
from vidcap.cli.output import print_run
from vidcap.core.errors import require
from vidcap.runs.config import TOP_KEYS, Experiment, load_experiment, parse_override
from vidcap.runs.yaml_files import catalogue, summary

LIGHTNING_COMMANDS = {
    "fit": "train (LightningCLI: --config FILE)",
    "validate": "score a checkpoint on the validation clips (LightningCLI)",
    "test": "score a checkpoint on the test clips (LightningCLI)",
    "predict": "caption the test clips without scoring (LightningCLI)",
}


def register(commands: Commands) -> None:
    command = add_command(
        commands, "run", run, "prepare data, fit, and test the best checkpoint; continues an interrupted run"
    )
    add_file(command)
    command.add_argument("--fresh", action="store_true", help="set the earlier run aside and start again")
    command.add_argument("--no-test", action="store_true", help="stop after validation, as when tuning")
    add_file(add_command(commands, "extract", extract, "compute an experiment's features"))
    for name, text in LIGHTNING_COMMANDS.items():
        commands.add_parser(name, help=text)
    add_command(commands, "list", list_files, "list the experiments and studies")


def _experiment(options: argparse.Namespace) -> Experiment:
    return load_experiment([options.name], [parse_override(text) for text in options.overrides])


def run(options: argparse.Namespace) -> int:
    experiment = _experiment(options)
    from vidcap.runs import jobs

    if folder := jobs.run(experiment, options.fresh, test=not options.no_test):
        print_run(folder)
    return 0


def extract(options: argparse.Namespace) -> int:
    experiment = _experiment(options)
    from vidcap.runs import jobs

    jobs.extract(experiment)
    return 0


def lightning(subcommand: str, arguments: Sequence[str]) -> int:
    """Merge `--config` files and settings as `run` does. LightningCLI gets the result and all other arguments."""
    files, overrides, others = [], [], []
    remaining = iter(argument for argument in arguments if argument != "--fresh")
    for argument in remaining:
        key, equals, value = argument.partition("=")
        is_setting = key.removeprefix("--").split(".")[0] in (*TOP_KEYS, "seed") and not key.endswith(".help")
        if not (key in ("--config", "-c") or (is_setting and key.startswith("--"))):
            others.append(argument)
            continue
        given = value if equals else next(remaining, None)
        require(given is not None, f"{key} needs a value")
        if key.endswith("+"):
            others.append(f"{key}={given}")
        elif is_setting:
            overrides.append(parse_override(f"{key}={given}"))
        else:
            files.append(str(given))
    experiment = load_experiment(files, overrides)
    from vidcap.runs import jobs

    if folder := jobs.run(experiment, "--fresh" in arguments, subcommand=subcommand, arguments=others):
        print_run(folder)
    return 0


def list_files(_: argparse.Namespace) -> int:
    for title, subfolder in (("Experiments", ""), ("Studies", "studies")):
        print(f"{title}:")
        for name, path in sorted(catalogue(subfolder).items()):
            print(f"  {name:<26}{summary(path)}")
    return 0
