"""Arguments that several commands share."""

import argparse
from collections.abc import Callable
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_command(
    commands: Commands, name: str, function: Callable[[argparse.Namespace], int], text: str
) -> argparse.ArgumentParser:
    command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
    command.set_defaults(command=function)
    return command


def add_file(command: argparse.ArgumentParser) -> None:
    command.add_argument("name", metavar="NAME|FILE")
    command.add_argument("overrides", nargs="*", default=[], metavar="key=value")


def add_scoring(command: argparse.ArgumentParser, required: bool) -> None:
    command.add_argument("--references", required=required, metavar="FILE", help="any caption file")
    command.add_argument("--language", choices=("en", "zh"), default="en")
    command.add_argument("--split", choices=("train", "val", "test"), help="of a file that has several (test)")
