"""The command that scores predictions."""

import argparse
import json
from pathlib import Path

from vidcap.annotations.predictions import read_predictions, read_references
from vidcap.cli.options import Commands, add_command, add_scoring
from vidcap.cli.output import print_scores


def register(commands: Commands) -> None:
    command = add_command(commands, "score", score, "score predictions as pycocoevalcap does")
    command.add_argument("predictions", metavar="PREDICTIONS")
    add_scoring(command, required=True)
    command.add_argument("--partial", action="store_true", help="score the clips that both files have")
    command.add_argument("--json", action="store_true")


def score(options: argparse.Namespace) -> int:
    from vidcap.metrics.scoring import Scorer, check_language, scoring_method

    path = Path(options.references)
    references = read_references(path, options.language, options.split, options.columns)
    predictions_path = Path(options.predictions)
    predictions = read_predictions(predictions_path, references, path, options.partial, options.prediction_columns)
    check_language([texts[0] for texts in references.values()], options.language, path)
    check_language(list(predictions.values()), options.language, options.predictions)

    scores = Scorer({clip: references[clip] for clip in predictions}, options.language).scores(predictions)
    result = scores | {"clips": len(predictions), "listed_clips": len(references)}
    if options.json:
        print(json.dumps(result | {"scoring": scoring_method(options.language)}))
    else:
        print_scores({predictions_path.name: result})
        print(f"Scored with {scoring_method(options.language)}")
    return 0
