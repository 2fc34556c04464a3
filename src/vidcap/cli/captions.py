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
    command.add_argument(
        "run", metavar="MODEL", help="a run, checkpoint, exported or pretrained model, or its hub name"
    )
    command.add_argument(
        "videos", nargs="+", metavar="VIDEO|FOLDER", help="write ./-name for a name that starts with -"
    )
    command.add_argument(
        "--with", dest="others", action="append", default=[], metavar="MODEL", help="add to the ensemble"
    )
    command.add_argument("--beam-size", type=int)
    command.add_argument(
        "--consensus", type=int, metavar="N", help="choose by agreement with N samples; 0 turns it off"
    )
    command.add_argument("--prompt", help="what to ask a pretrained model")
    command.add_argument("--frames", type=int, help="how many to show a pretrained model (4)")
    command.add_argument("--device", help="such as cpu or cuda:1")
    command.add_argument("--trust", action="store_true", help="let an exported model name classes from outside vidcap")
    command.add_argument("--json", action="store_true", help="print one JSON object a line")


def caption(options: argparse.Namespace) -> int:
    videos = _videos(options.videos)
    from vidcap.core.devices import announce
    from vidcap.inference import VideoCaptioner

    settings = {name: getattr(options, name) for name in ("beam_size", "consensus", "trust", "prompt", "frames")}
    captioner = VideoCaptioner([options.run, *options.others], options.device, **settings)
    announce("Captioning", captioner.device)
    status = 0
    for video, result in zip(videos, captioner.each(videos), strict=True):
        if not isinstance(result, str):
            print(f"vidcap: error: {result}", file=sys.stderr)
            status = 1
        elif options.json:
            print(json.dumps({"video": str(video), "caption": result}, ensure_ascii=False), flush=True)
        else:
            print(f"{video}\t{result}", flush=True)
    return status


def _videos(names: list[str]) -> list[Path]:
    videos = []
    for path in map(Path, names):
        require(path.exists(), f"{path}: no such video or folder")
        found = find_videos(path) if path.is_dir() else [path]
        require(found, f"{path}: holds no videos")
        videos += found
    return videos
