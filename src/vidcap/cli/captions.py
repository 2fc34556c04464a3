"""The commands that make and score captions."""

import argparse
import json
import sys
from pathlib import Path

from vidcap.annotations.predictions import read_predictions, read_references
from vidcap.cli.output import print_scores
from vidcap.errors import require
from vidcap.video.files import find_videos


def caption(options: argparse.Namespace) -> int:
    videos = []
    for path in map(Path, options.videos):
        require(path.exists(), f"{path}: no such video or folder")
        found = find_videos(path) if path.is_dir() else [path]
        require(found, f"{path}: holds no videos")
        videos += found
    from vidcap.inference import VideoCaptioner
    from vidcap.video.reader import UnreadableVideo

    captioner, status = VideoCaptioner([options.run, *options.others], options.device, options.beam_size), 0
    for video in videos:
        try:
            text = captioner(video)
        except UnreadableVideo as error:
            print(f"vidcap: error: {error}", file=sys.stderr)
            status = 1
            continue
        line = (
            json.dumps({"video": str(video), "caption": text}, ensure_ascii=False)
            if options.json
            else f"{video}\t{text}"
        )
        print(line, flush=True)
    return status


def score(options: argparse.Namespace) -> int:
    from vidcap.metrics.scoring import Scorer, check_language, scoring_method

    path = Path(options.references)
    references = read_references(path, options.language, options.split)
    predictions = read_predictions(Path(options.predictions), references, path, options.partial)
    check_language([texts[0] for texts in references.values()], options.language, path)
    check_language(list(predictions.values()), options.language, options.predictions)
    scores = Scorer({clip: references[clip] for clip in predictions}, options.language).scores(predictions)
    result = scores | {"clips": len(predictions), "listed_clips": len(references)}
    if options.json:
        print(json.dumps(result | {"scoring": scoring_method(options.language)}))
    else:
        print_scores({Path(options.predictions).name: result})
        print(f"Scored with {scoring_method(options.language)}")
    return 0
