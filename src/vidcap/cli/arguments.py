"""The parser of the `vidcap` command. Each module of commands registers its own arguments."""

import argparse

import vidcap
from vidcap.cli import analysis, captions, check, models, scoring, studies, training


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vidcap", description="Video captioning experiments.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=vidcap.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    training.register(commands)
    check.register(commands)
    captions.register(commands)
    models.register(commands)
    scoring.register(commands)
    analysis.register(commands)
    studies.register(commands)
    return parser
