"""The command that says what a system gets wrong."""

import argparse
from pathlib import Path

from vidcap.cli.options import Commands, add_command, add_scoring, prediction_files
from vidcap.core.files import digest, runs_dir
from vidcap.errors import require, require_at_least


def register(commands: Commands) -> None:
    command = add_command(
        commands, "analyse", analyse, "write a page on what a run or a file of predictions gets wrong"
    )
    command.add_argument("system", metavar="RUN|PREDICTIONS")
    add_scoring(command, required=False)
    command.add_argument("--partial", action="store_true", help="analyse the clips that both files have")
    command.add_argument("--output", metavar="FOLDER", help="for the page, analysis.json and clips.csv")
    command.add_argument("--pictured", type=int, default=50, metavar="N", help="show frames of the N worst and N best")
    command.add_argument("--no-model", action="store_true", help="skip the n-best lists and the controls that need it")


def analyse(options: argparse.Namespace) -> int:
    from vidcap.evaluation.measures import parse_measures
    from vidcap.reports.analyse import analyse
    from vidcap.reports.page import write_analysis
    from vidcap.reports.trials import read_systems, runs_in

    require_at_least(0, pictured=options.pictured)
    path, split = Path(options.system), options.split or "test"
    if path.is_dir():
        runs = runs_in(path)
        require(len(runs) == 1, f"{path}: holds {len(runs)} runs; name one, such as {runs[0].path}")
        if not options.split and "test" not in runs[0].results:
            split = "val"
    ((name, (trial,)),) = read_systems([path], split, prediction_files(options)).items()

    clips = trial.clips(options.videos)
    analysis = analyse(trial, clips, split, parse_measures(options.measures, trial.language), not options.no_model)
    key = digest([split, str(Path(trial.origin).absolute())])
    folder = Path(options.output or runs_dir() / "analyses" / f"{Path(name).name}-{key[:8]}")
    page = write_analysis(analysis, clips, folder, options.pictured)

    print(", ".join(f"{name} {value:.1f}" for name, value in analysis["scores"].items()))
    print(f"Distinct captions: {analysis['wording']['captions']['distinct']:.0%}")
    for control in analysis["controls"]:
        print(f"{control['name']}: CIDEr {control['CIDEr']:.1f}")
    for note in analysis["notes"]:
        print(note)
    print(f"Page, with analysis.json and clips.csv beside it: {page}")
    return 0
