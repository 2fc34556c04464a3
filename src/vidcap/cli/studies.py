"""The commands that compare runs."""

import argparse
import functools
import logging
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.cli.options import Commands, add_command, add_file, add_scoring, prediction_files
from vidcap.config.experiment import parse_override
from vidcap.core.files import digest, runs_dir
from vidcap.errors import VidcapError, require, require_at_least

if TYPE_CHECKING:
    from vidcap.reports.comparison import Comparison
    from vidcap.studies.jobs import Job
    from vidcap.studies.plan import Study

log = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    command = add_command(
        commands, "study", study, "run arms x seeds, then write a table and a report; skips finished runs"
    )
    add_file(command)
    command.add_argument("--dry-run", action="store_true", help="list the runs and do nothing")
    command.add_argument("--fresh", action="store_true", help="set the earlier runs aside and start again")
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


def study(options: argparse.Namespace) -> int:
    from vidcap.studies.plan import load_study
    from vidcap.studies.slurm_options import parse_options

    # Mistakes in these are named before the slow imports.
    plan = load_study(options.name, [parse_override(text) for text in options.overrides])
    parameters = parse_options(options.slurm)
    require_at_least(1, jobs=options.jobs)
    if parameters and not options.submitit:
        log.warning("--slurm has no effect without --submitit slurm; the runs start on this machine")

    from vidcap.studies import earlier_runs, launch
    from vidcap.studies.jobs import make_jobs

    test = not options.no_test
    if options.dry_run:
        for job in make_jobs(plan, test):
            state = "to run" if options.fresh else _state(job)
            print(f"{state:<9}{job}: {job.folder.path}")
        return 0

    if options.fresh:
        earlier_runs.set_aside(plan)
    jobs = make_jobs(plan, test)
    checks = earlier_runs.Checks()
    checks.check([job for job in jobs if job.unblocked])

    folder = runs_dir() / plan.name
    failed = launch.run_jobs(jobs, _launcher(options, folder, parameters))
    for job in failed:
        print(f"Not finished: {job}: {launch.why_failed(job)}", file=sys.stderr)

    checks.check(jobs)  # the others, as data or code may have changed while the study ran
    notes = checks.notes()
    if failed:
        notes.append(f"{len(failed)} of {len(jobs)} runs did not finish, and are left out.")

    _show_study(plan, jobs, "test" if test else "val", notes, folder)
    require(not failed, f"{len(failed)} of {len(jobs)} runs did not finish; the same command tries them again")
    return 0


def _show_study(plan: "Study", jobs: list["Job"], split: str, notes: list[str], folder: Path) -> None:
    from vidcap.studies.summary import summarize

    comparison = summarize(plan, jobs, split)
    comparison.notes += notes
    if comparison.rows:
        _show(comparison, folder)
    if any(folder.glob("*/*/wandb/offline-run-*")):
        print(f"To upload the runs to W&B: wandb sync {shlex.quote(str(folder))}/*/*/wandb/offline-run-*")


def _state(job: "Job") -> str:
    if job.finished:
        return "finished"
    return "started" if job.folder.exists else "to run"


def _launcher(options: argparse.Namespace, folder: Path, parameters: dict[str, Any]) -> Callable[[list["Job"]], None]:
    from vidcap.studies.cluster import run_on_local_executor, run_on_slurm
    from vidcap.studies.launch import run_locally

    if options.submitit == "slurm":
        return functools.partial(run_on_slurm, folder=folder, parameters=parameters)
    if options.submitit == "local":
        return functools.partial(run_on_local_executor, folder=folder, parameters=parameters, at_once=options.jobs)
    return functools.partial(run_locally, at_once=options.jobs)


def compare(options: argparse.Namespace) -> int:
    from vidcap.reports import comparison

    paths = [Path(path) for path in options.systems]
    split = options.split or "test"
    rows = comparison.rows_of_paths(paths, split, prediction_files(options))
    comparison.compare(rows, options.partial)
    notes = comparison.add_measures(rows, options.measures, options.videos)

    title = f"{rows[1].name} against {rows[0].name}" if len(rows) == 2 else "Comparison"
    key = digest([options.split, *(str(path.absolute()) for path in paths)])
    folder = Path(options.output or runs_dir() / "comparisons" / key[:8])
    _show(comparison.Comparison(title, split, rows, notes), folder)
    return 0


def _show(comparison: "Comparison", folder: Path) -> None:
    from vidcap.reports.report import write_report
    from vidcap.reports.tables import as_text

    print(as_text(comparison))
    report = write_report(comparison, folder)
    print(f"Report, with table.md, table.csv and table.tex beside it: {report}")


def dashboard(options: argparse.Namespace) -> int:
    from vidcap.reports.dashboard import workspace
    from vidcap.runs.wandb_logging import wandb_mode

    if options.dry_run:
        for section in workspace("entity", options.project).sections:
            print(f"{section.name}: {len(section.panels)} panels")
        return 0

    is_online = wandb_mode({}) == "online"
    require(is_online, "saving a dashboard needs `wandb login`; without an account, use `vidcap compare`")
    import wandb

    try:
        entity = options.entity or wandb.Api().default_entity
        require(entity, "your W&B account has no default entity; pass --entity")
        print(workspace(str(entity), options.project).save().url)
    except wandb.Error as error:
        raise VidcapError(f"W&B: {error}") from error
    return 0
