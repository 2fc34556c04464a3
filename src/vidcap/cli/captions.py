"""The command that captions video files."""

import argparse
import json
import sys
from pathlib import Path

from vidcap.cli.options import Commands, add_command
from vidcap.core.errors import require
from vidcap.video.files import find_videos


def register(commands: Commands) -> None:
    command = add_command(commands, "caption", caption, "caption video files")
    command.add_argument("run", metavar="RUN|CHECKPOINT")
    command.add_argument(
        "videos", nargs="+", metavar="VIDEO|FOLDER", help="write ./-name for a name that starts with -"
    )
    command.add_argument(
        "--with", dest="others", action="append", default=[], metavar="RUN", help="add to the ensemble"
    )
    command.add_argument("--beam-size", type=int)
    command.add_argument("--device", help="such as cpu or cuda:1")
    command.add_argument("--trust", action="store_true", help="let an exported model name classes from outside vidcap")
    command.add_argument("--json", action="store_true", help="print one JSON object a line")


def caption(options: argparse.Namespace) -> int:
    videos = []
    for path in map(Path, options.videos):
        require(path.exists(), f"{path}: no such video or folder")
        found = find_videos(path) if path.is_dir() else [path]
        require(found, f"{path}: holds no videos")
        videos += found
    from vidcap.inference import VideoCaptioner
    from vidcap.video.reader import UnreadableVideo

    captioner, status = (
        VideoCaptioner([options.run, *options.others], options.device, options.beam_size, options.trust),
        0,
    )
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
