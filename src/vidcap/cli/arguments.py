"""The commands and their arguments."""

import argparse
import os
from collections.abc import Callable

import vidcap
from vidcap.cli import captions, studies, training

LIGHTNING_COMMANDS = {
    "fit": "train (LightningCLI: --config FILE)",
    "validate": "score a checkpoint on the validation clips (LightningCLI)",
    "test": "score a checkpoint on the test clips (LightningCLI)",
    "predict": "caption the test clips without scoring (LightningCLI)",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vidcap", description="Video captioning experiments.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=vidcap.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, command: Callable[[argparse.Namespace], int], text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(command=command)
        return added

    def add_file(command: argparse.ArgumentParser) -> None:
        command.add_argument("name", metavar="NAME|FILE")
        command.add_argument("overrides", nargs="*", default=[], metavar="key=value")

    def add_scoring(command: argparse.ArgumentParser, required: bool) -> None:
        command.add_argument("--references", required=required, metavar="FILE", help="any caption file")
        command.add_argument("--language", choices=("en", "zh"), default="en")
        command.add_argument("--split", choices=("train", "val", "test"), help="of a file that has several (test)")

    run = add("run", training.run, "prepare data, fit, and test the best checkpoint; continues an interrupted run")
    add_file(run)
    run.add_argument("--fresh", action="store_true", help="set the earlier run aside and start again")
    run.add_argument("--no-test", action="store_true", help="stop after validation, as when tuning")
    add_file(add("extract", training.extract, "compute an experiment's features"))
    for name, text in LIGHTNING_COMMANDS.items():
        commands.add_parser(name, help=text)
    add("list", training.list_files, "list the experiments and studies")

    caption = add("caption", captions.caption, "caption video files")
    caption.add_argument("run", metavar="RUN|CHECKPOINT")
    caption.add_argument(
        "videos", nargs="+", metavar="VIDEO|FOLDER", help="write ./-name for a name that starts with -"
    )
    caption.add_argument(
        "--with", dest="others", action="append", default=[], metavar="RUN", help="add to the ensemble"
    )
    caption.add_argument("--beam-size", type=int)
    caption.add_argument("--device", help="such as cpu or cuda:1")
    caption.add_argument("--json", action="store_true", help="print one JSON object a line")

    score = add("score", captions.score, "score predictions as pycocoevalcap does")
    score.add_argument("predictions", metavar="PREDICTIONS")
    add_scoring(score, required=True)
    score.add_argument("--partial", action="store_true", help="score the clips that both files have")
    score.add_argument("--json", action="store_true")

    study = add("study", studies.study, "run arms x seeds, then write a table and a report; skips finished runs")
    add_file(study)
    study.add_argument("--dry-run", action="store_true", help="list the runs and do nothing")
    study.add_argument("--no-test", action="store_true", help="compare on validation, as when tuning")
    study.add_argument("--jobs", type=int, help="local runs at once (one for each GPU)")
    study.add_argument("--submitit", choices=("slurm", "local"), help="submit the runs through submitit")
    study.add_argument("--slurm", action="append", default=[], metavar="key=value", help="such as slurm_partition=gpu")

    compare = add("compare", studies.compare, "compare runs or predictions with the first of them")
    compare.add_argument("systems", nargs="+", metavar="RUN|PREDICTIONS", help="a folder of runs counts as its seeds")
    add_scoring(compare, required=False)
    compare.add_argument("--partial", action="store_true", help="compare on the clips that all have")
    compare.add_argument("--output", metavar="FOLDER", help="for the tables and the report")

    dashboard = add("dashboard", studies.dashboard, "save the W&B workspace that compares runs")
    dashboard.add_argument("--entity", default=os.environ.get("WANDB_ENTITY"))
    dashboard.add_argument("--project", default=os.environ.get("WANDB_PROJECT", "vidcap"))
    dashboard.add_argument("--dry-run", action="store_true", help="build it without saving")
    return parser
