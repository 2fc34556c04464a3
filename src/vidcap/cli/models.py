"""The commands that take a trained model."""

import argparse

from vidcap.cli.options import Commands, add_command
from vidcap.cli.output import print_run
from vidcap.config.experiment import parse_override


def register(commands: Commands) -> None:
    command = add_command(commands, "decode", decode, "score a trained model with another search or on other data")
    command.add_argument("run", metavar="MODEL", help="a run, checkpoint or exported model, or its hub name")
    command.add_argument("overrides", nargs="*", default=[], metavar="key=value")
    command.add_argument("--fresh", action="store_true", help="set the earlier result aside and start again")
    command.add_argument("--no-test", action="store_true", help="score the validation clips only, as when tuning")
    command.add_argument("--trust", action="store_true", help="let an exported model name classes from outside vidcap")

    command = add_command(commands, "export", export, "write a model to a folder that stands alone, with a model card")
    command.add_argument("run", metavar="RUN|CHECKPOINT")
    command.add_argument("folder", metavar="FOLDER")


def decode(options: argparse.Namespace) -> int:
    overrides = [parse_override(text) for text in options.overrides]
    from vidcap.runs.decode import decode

    print_run(decode(options.run, overrides, not options.no_test, options.fresh, options.trust))
    return 0


def export(options: argparse.Namespace) -> int:
    from vidcap.inference import load_model

    print(f"Exported to {load_model(options.run).export(options.folder)}")
    return 0
