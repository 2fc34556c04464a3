"""The commands that take a trained model."""

import argparse

from vidcap.cli.options import Commands, add_command


def register(commands: Commands) -> None:
    command = add_command(commands, "export", export, "write a model to a folder that stands alone, with a model card")
    command.add_argument("run", metavar="RUN|CHECKPOINT")
    command.add_argument("folder", metavar="FOLDER")


def export(options: argparse.Namespace) -> int:
    from vidcap.inference import load_model

    print(f"Exported to {load_model(options.run).export(options.folder)}")
    return 0
