"""The command that scores predictions."""

import argparse
import json
from pathlib import Path

from vidcap.cli.options import Commands, add_command, add_scoring, prediction_files
from vidcap.cli.output import print_scores
from vidcap.evaluation.measures import parse_measures


def register(commands: Commands) -> None:
    command = add_command(commands, "score", score, "score predictions as pycocoevalcap does")
    command.add_argument("predictions", metavar="PREDICTIONS")
    add_scoring(command, required=True)
    command.add_argument("--partial", action="store_true", help="score the clips that both files have")
    command.add_argument("--json", action="store_true")


def score(options: argparse.Namespace) -> int:
    from vidcap.metrics.scoring import Scorer, check_language

    measures, files = parse_measures(options.measures, options.language), prediction_files(options)
    assert files
    check_language([texts[0] for texts in files.references.values()], files.language, files.references_path)
    trial = files.trial(Path(options.predictions))

    result = Scorer(trial.references, trial.language).scores(trial.captions)
    for measure in measures:
        result[measure.name] = float(measure.by_clip([trial.captions], trial.clips(options.videos)).mean())
    result |= {"clips": len(trial.captions), "listed_clips": trial.listed_clips}
    if options.json:
        models = {"measures": {measure.name: measure.model for measure in measures}} if measures else {}
        print(json.dumps(result | {"scoring": trial.scoring} | models))
    else:
        print_scores({Path(trial.origin).name: result})
        print(f"Scored with {trial.scoring}", *(measure.note() for measure in measures), sep="\n")
    return 0
