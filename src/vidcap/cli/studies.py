"""The commands that compare runs."""

import argparse
import functools
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from vidcap.cli.options import Commands, add_command, add_file, add_scoring
from vidcap.core.errors import VidcapError, require, require_at_least
from vidcap.core.files import digest
from vidcap.core.paths import runs_dir
from vidcap.runs.config import parse_override

if TYPE_CHECKING:
    from vidcap.studies.comparison import Comparison


def register(commands: Commands) -> None:
    command = add_command(
        commands, "study", study, "run arms x seeds, then write a table and a report; skips finished runs"
    )
    add_file(command)
    command.add_argument("--dry-run", action="store_true", help="list the runs and do nothing")
    command.add_argument("--no-test", action="store_true", help="compare on validation, as when tuning")
    command.add_argument("--jobs", type=int, help="local runs at once (one for each GPU)")
    command.add_argument("--submitit", choices=("slurm", "local"), help="submit the runs through submitit")
    command.add_argument(
        "--slurm", action="append", default=[], metavar="key=value", help="such as slurm_partition=gpu"
    )

    command = add_command(commands, "compare", compare, "compare runs or predictions with the first of them")
    command.add_argument("systems", nargs="+", metavar="RUN|PREDICTIONS", help="a folder of runs counts as its seeds")
    add_scoring(command, required=False)
    command.add_argument("--partial", action="store_true", help="compare on the clips that all have")
    command.add_argument("--output", metavar="FOLDER", help="for the tables and the report")

    command = add_command(commands, "dashboard", dashboard, "save the W&B workspace that compares runs")
    command.add_argument("--entity", default=os.environ.get("WANDB_ENTITY"))
    command.add_argument("--project", default=os.environ.get("WANDB_PROJECT", "vidcap"))
    command.add_argument("--dry-run", action="store_true", help="build it without saving")


def _show(comparison: "Comparison", folder: Path) -> None:
    from vidcap.studies.report import write_report
    from vidcap.studies.tables import as_text

    print(as_text(comparison))
    print(f"Report, with table.md, table.csv and table.tex beside it: {write_report(comparison, folder)}")


def study(options: argparse.Namespace) -> int:
    from vidcap.studies.plan import load_study

    plan = load_study(options.name, [parse_override(text) for text in options.overrides])
    require_at_least(1, jobs=options.jobs)
    from vidcap.studies import launch
    from vidcap.studies.jobs import make_jobs
    from vidcap.studies.summary import summarize

    jobs, folder = make_jobs(plan, test=not options.no_test), runs_dir() / plan.name
    if options.dry_run:
        for job in jobs:
            state = "finished" if job.finished else "started" if job.folder.exists else "to run"
            print(f"{state:<9}{job}: {job.folder.path}")
        return 0
    launcher = functools.partial(launch.run_locally, at_once=options.jobs)
    if options.submitit:
        parameters = {key: value for text in options.slurm for key, value in parse_override(text).items()}
        launcher = functools.partial(
            launch.run_with_submitit, folder=folder, cluster=options.submitit, parameters=parameters
        )
    failed = launch.run_jobs(jobs, launcher)
    for job in failed:
        print(f"Not finished: {job}: {launch.why_failed(job)}", file=sys.stderr)
    comparison = summarize(plan, jobs, "val" if options.no_test else "test")
    if comparison.rows:
        comparison.notes += [f"{len(failed)} of {len(jobs)} runs did not finish, and are left out."] * bool(failed)
        _show(comparison, folder)
    if any(folder.glob("*/*/wandb/offline-run-*")):
        print(f"To upload the runs to W&B: wandb sync {shlex.quote(str(folder))}/*/*/wandb/offline-run-*")
    require(not failed, f"{len(failed)} of {len(jobs)} runs did not finish; the same command tries them again")
    return 0


def compare(options: argparse.Namespace) -> int:
    from vidcap.studies import comparison

    paths, references = (
        [Path(path) for path in options.systems],
        Path(options.references) if options.references else None,
    )
    rows = comparison.rows_of_paths(paths, references, options.language, options.split, options.partial)
    comparison.compare(rows, options.partial)
    default = runs_dir() / "comparisons" / digest([options.split, *(str(path.absolute()) for path in paths)])[:8]
    title = " against ".join(row.name for row in reversed(rows)) if len(rows) == 2 else "Comparison"
    _show(comparison.Comparison(title, options.split or "test", rows), Path(options.output or default))
    return 0


def dashboard(options: argparse.Namespace) -> int:
    from vidcap.runs.loggers import wandb_mode
    from vidcap.studies.dashboard import workspace

    if options.dry_run:
        for section in workspace("entity", options.project).sections:
            print(f"{section.name}: {len(section.panels)} panels")
        return 0
    require(
        wandb_mode({}) == "online", "saving a dashboard needs `wandb login`; without an account, use `vidcap compare`"
    )
    import wandb

    try:
        entity = options.entity or wandb.Api().default_entity
        require(entity, "your W&B account has no default entity; pass --entity")
        print(workspace(str(entity), options.project).save().url)
    except wandb.Error as error:
        raise VidcapError(f"W&B: {error}") from error
    return 0
