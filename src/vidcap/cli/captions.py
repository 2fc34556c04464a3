"""The command that captions video files."""

import argparse
import json
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.cli.options import Commands, add_command, add_trust
from vidcap.errors import require
from vidcap.readers.videos import find_videos
from vidcap.text.subtitles import Cue, as_srt, as_vtt, clock
from vidcap.video.container import UnreadableVideo
from vidcap.video.reader import declared_timing

if TYPE_CHECKING:
    from vidcap.inference import VideoCaptioner

LONG_SECONDS = 60  # the public data sets' clips are shorter

Results = Iterator[dict[str, Any] | UnreadableVideo]

log = logging.getLogger(__name__)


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
    add_trust(command)
    command.add_argument("--json", action="store_true", help="print one JSON object a line")
    command.add_argument("--every", type=float, metavar="SECONDS", help="describe a long video over time")
    command.add_argument("--format", choices=("srt", "vtt", "json"), help="of one video's captions over time")


def caption(options: argparse.Namespace) -> int:
    videos = _videos(options.videos)
    if options.format:
        require(options.every is not None, "--format is for captions over time; add --every 10, or use --json")
        require(len(videos) == 1 and not options.json, "--format writes one video's captions, and excludes --json")
    from vidcap.core.devices import announce
    from vidcap.inference import VideoCaptioner

    settings = {name: getattr(options, name) for name in ("beam_size", "consensus", "trust", "prompt", "frames")}
    captioner = VideoCaptioner([options.run, *options.others], options.device, **settings)
    announce("Captioning", captioner.device)
    if options.format:
        _print_subtitles(captioner.over_time(videos[0], options.every), options.format)
        return 0

    status = 0
    for result in _whole(captioner, videos) if options.every is None else _timed(captioner, videos, options.every):
        if isinstance(result, UnreadableVideo):
            print(f"vidcap: error: {result}", file=sys.stderr)
            status = 1
        elif options.json:
            print(json.dumps(result, ensure_ascii=False), flush=True)
        else:
            print(*(each if isinstance(each, str) else clock(each) for each in result.values()), sep="\t", flush=True)
    return status


def _whole(captioner: "VideoCaptioner", videos: list[Path]) -> Results:
    hinted = False
    for video, result in zip(videos, captioner.each(videos), strict=True):
        yield {"video": str(video), "caption": result} if isinstance(result, str) else result
        if not hinted and video.is_file() and declared_timing(video)[0] > LONG_SECONDS:
            log.info("%s is long for one sentence; --every 10 describes it over time", video)
            hinted = True


def _timed(captioner: "VideoCaptioner", videos: list[Path], every: float) -> Results:
    for video in videos:
        try:
            for cue in captioner.over_time(video, every):
                yield {"video": str(video), **cue._asdict()}
        except UnreadableVideo as error:
            yield error


def _print_subtitles(cues: Iterator[Cue], form: str) -> None:
    if form == "json":
        print(json.dumps([cue._asdict() for cue in cues], ensure_ascii=False, indent=1))
        return
    for block in as_srt(cues) if form == "srt" else as_vtt(cues):
        print(block, flush=True)


def _videos(names: list[str]) -> list[Path]:
    videos = []
    for path in map(Path, names):
        require(path.exists(), f"{path}: no such video or folder")
        found = find_videos(path) if path.is_dir() else [path]
        require(found, f"{path}: holds no videos")
        videos += found
    return videos
