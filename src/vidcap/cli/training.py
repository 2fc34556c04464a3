"""The commands that take an experiment."""

import argparse
from collections.abc import Sequence

from vidcap.cli.options import Commands, add_command, add_file
from vidcap.cli.output import print_run
from vidcap.config.experiment import IGNORED_KEYS, TOP_KEYS, Experiment, load_experiment, parse_override
from vidcap.config.yaml_files import catalogue, summary
from vidcap.errors import VidcapError, require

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


def split_settings(arguments: Sequence[str], more_keys: Sequence[str] = ()) -> tuple[list[str], list[str]]:
    """The settings as `key=value`, in the order given, and the other arguments.

    A setting may also be written as LightningCLI's flags are: `--key=value` or `--key value`.
    """
    settings, others = [], []
    remaining = iter(arguments)
    for argument in remaining:
        flag, equals, value = argument.partition("=")
        key = "config" if flag == "-c" else flag.removeprefix("--")
        is_known = key.split(".")[0] in (*TOP_KEYS, *IGNORED_KEYS, "seed", *more_keys)
        if not is_known or key.endswith(".help") or not (equals or flag.startswith("-")):
            others.append(argument)
            continue
        given = value if equals else next(remaining, None)
        require(given is not None, f"{flag} needs a value")
        settings.append(f"{key}={given}")
    return settings, others


def _experiment(options: argparse.Namespace) -> Experiment:
    return load_experiment([options.name], [parse_override(text) for text in options.overrides])


def run(options: argparse.Namespace) -> int:
    experiment = _experiment(options)
    from vidcap.runs import jobs

    folder = jobs.run(experiment, options.fresh, test=not options.no_test)
    if folder:
        print_run(folder)
    return 0


def extract(options: argparse.Namespace) -> int:
    experiment = _experiment(options)
    from vidcap.runs import jobs

    jobs.extract(experiment)
    return 0


def lightning(subcommand: str, arguments: Sequence[str]) -> int:
    """`fit`, `validate`, `test` or `predict`. Files and settings are merged as `run` merges them."""
    settings, others = split_settings([argument for argument in arguments if argument != "--fresh"], ["config"])
    experiment = _lightning_experiment(settings)
    from vidcap.runs import jobs
    from vidcap.runs.lightning_cli import ExperimentCLI

    if others:
        ExperimentCLI(experiment, arguments=others)  # prints help or the config, and exits
        raise VidcapError(f"unrecognized arguments: {' '.join(others)}; write each name in full")

    if subcommand == "fit":
        folder = jobs.run(experiment, "--fresh" in arguments, score=False)
    else:
        folder = jobs.evaluate(experiment, subcommand)
    if folder:
        print_run(folder)
    return 0


def _lightning_experiment(settings: Sequence[str]) -> Experiment:
    """From the `--config` files, or where there are none, from the run that `--ckpt_path` names."""
    files = [text.removeprefix("config=") for text in settings if text.startswith("config=")]
    overrides = [parse_override(text) for text in settings if not text.startswith("config=")]
    checkpoints = [override["ckpt_path"] for override in overrides if override.get("ckpt_path")]
    names_data = any(text.startswith(("data=", "data.class_path=")) for text in settings)
    names_model = any(text.startswith(("model=", "model.class_path=")) for text in settings)
    if files or not checkpoints or (names_data and names_model):
        return load_experiment(files, overrides)
    from vidcap.runs.reopening import experiment_of_run

    return experiment_of_run(str(checkpoints[-1]), overrides)


def list_files(_: argparse.Namespace) -> int:
    for title, subfolder in (("Experiments", ""), ("Studies", "studies")):
        print(f"{title}:")
        for name, path in sorted(catalogue(subfolder).items()):
            print(f"  {name:<26}{summary(path)}")
    return 0
