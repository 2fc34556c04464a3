"""The command that captions video files."""

import argparse
import json
import logging
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vidcap.archive.items import Item, find_items
from vidcap.cli.options import Commands, add_command, add_launching, add_trust, launcher
from vidcap.core.files import digest, runs_dir
from vidcap.errors import require, require_at_least
from vidcap.text.subtitles import Cue, as_srt, as_vtt, clock, merged
from vidcap.video.reader import declared_seconds

if TYPE_CHECKING:
    from vidcap.inference import VideoCaptioner

LONG_SECONDS = 60  # the public data sets' clips are shorter
OF_THE_MODEL = ("device", "beam_size", "consensus", "trust", "prompt", "frames", "fps", "requests")
OF_THE_JOB = ("output", "sidecar", "every", "shots", "format")

log = logging.getLogger(__name__)


def register(commands: Commands) -> None:
    command = add_command(commands, "caption", caption, "caption video files")
    add = command.add_argument
    add("run", metavar="MODEL", help="a run, checkpoint, exported or pretrained model, its hub name, or NAME@ADDRESS")
    add("videos", nargs="+", metavar="VIDEO|FOLDER|LIST", help="write ./-name for a name that starts with -")
    add("--with", dest="others", action="append", default=[], metavar="MODEL", help="add to the ensemble")
    add("--beam-size", type=int)
    add("--consensus", type=int, metavar="N", help="choose by agreement with N samples; 0 turns it off")
    add("--prompt", help="what to ask a vision-language model")
    add("--frames", type=int, help="how many to show a pretrained model (4); with --fps, the most (64)")
    add("--fps", type=float, help="show a pretrained model so many frames for each second")
    add("--requests", type=int, metavar="N", help="in flight at once, for a model at an address (8)")
    add("--device", help="such as cpu or cuda:1")
    add_trust(command)
    add("--json", action="store_true", help="print one JSON object a line")
    add("--every", type=float, metavar="SECONDS", help="describe a long video over time; with --shots, the longest")
    add("--shots", action="store_true", help="describe each shot")
    add("--format", choices=("srt", "vtt", "json"), help="of one video's captions over time, or of sidecars")
    add("--output", metavar="FILE", help="write a .jsonl, .csv or .parquet file; the same command carries on")
    add("--sidecar", action="store_true", help="write clip.txt or subtitles beside each video that has none")
    add("--shard", default="1/1", metavar="I/N", help="do one part of the files")
    add("--shards", type=int, metavar="N", help="launch the job in so many parts")
    add_launching(command)


def caption(options: argparse.Namespace) -> int:
    is_timed = options.every is not None or options.shots
    require(is_timed or not options.format, "--format is for captions over time; add --every 10, or use --json")
    require(not (options.json and options.format), "--format excludes --json")
    if options.shards is not None or options.submitit or options.slurm or options.jobs:
        return _launch(options)
    if options.output or options.sidecar:
        return _write(options)

    require(options.shard == "1/1", "--shard needs --output or --sidecar")
    items = list(find_items(options.videos))
    require(len(items) == 1 or not options.format, "--format prints one video's captions; for several, add --sidecar")
    captioner = _captioner(options)
    if options.format:
        _print_subtitles(captioner.over_time(items[0].path, options.every, options.shots), options.format)
        return 0
    return _print(captioner, items, options)


def _captioner(options: argparse.Namespace) -> "VideoCaptioner":
    from vidcap.core.devices import announce
    from vidcap.inference import VideoCaptioner
    from vidcap.models.served import is_served

    captioner = VideoCaptioner([options.run, *options.others], **{key: getattr(options, key) for key in OF_THE_MODEL})
    if not is_served(options.run):
        announce("Captioning", captioner.device)
    return captioner


def _print(captioner: "VideoCaptioner", items: list[Item], options: argparse.Namespace) -> int:
    status, hinted = 0, False
    for item, rows in zip(items, captioner.rows(items, options.every, options.shots), strict=True):
        for error in dict.fromkeys(row["error"] for row in rows if "error" in row):
            print(f"vidcap: error: {error}", file=sys.stderr)
            status = 1
        lines: list[dict[str, Any]] = [{"caption": row["caption"]} for row in rows if row["caption"]]
        if "start" in rows[0]:
            cues = merged(Cue(row["start"], row["end"], row["caption"]) for row in rows if row["caption"])
            lines = [cue._asdict() for cue in cues]
        elif lines and not hinted and declared_seconds(item.path) > LONG_SECONDS:
            log.info("%s is long for one sentence; --shots or --every 10 describes it over time", item.path)
            hinted = True
        for line in ({"video": str(item.path)} | each for each in lines):
            cells = (cell if isinstance(cell, str) else clock(cell) for cell in line.values())
            print(json.dumps(line, ensure_ascii=False) if options.json else "\t".join(cells), flush=True)
    return status


def _print_subtitles(cues: Iterator[Cue], form: str) -> None:
    if form == "json":
        print(json.dumps([cue._asdict() for cue in cues], ensure_ascii=False, indent=1))
        return
    for block in as_srt(cues) if form == "srt" else as_vtt(cues):
        print(block, flush=True)


def _check_job(options: argparse.Namespace) -> None:
    """Before a model is loaded."""
    from vidcap.archive.ledger import ledger_of

    require(not options.json, "--json is for printing; for JSON in a file, end --output in .jsonl")
    require(options.format in (None, *["srt", "vtt"] * options.sidecar), "--format srt or vtt is for --sidecar")
    next(find_items(options.videos))
    if options.output:
        ledger_of(Path(options.output).expanduser())


def _write(options: argparse.Namespace) -> int:
    _check_job(options)
    require(re.fullmatch(r"\d+/\d+", options.shard), f"--shard is '{options.shard}'; write I/N, as in 2/8")
    part, parts = map(int, options.shard.split("/"))
    timing = {"sidecar": options.format or options.sidecar, "every": options.every, "shots": options.shots}
    counts = _captioner(options).write(options.videos, options.output, shard=(part, parts), **timing)
    print("{captioned:,} files captioned, {done:,} done already, {failed:,} failed".format(**counts))
    require(not counts["failed"], f"{counts['failed']:,} files have no caption; the same command tries them again")
    return 0


def _launch(options: argparse.Namespace) -> int:
    from vidcap.archive.job import Job
    from vidcap.archive.ledger import Ledger
    from vidcap.archive.shards import run_shards
    from vidcap.studies.launch import last_words, stopping_on_sigterm

    require(options.output and options.shards is not None, "to launch a job in parts, give --output and --shards N")
    require_at_least(1, shards=options.shards)
    require(options.shard == "1/1", "--shards launches every part, and excludes --shard")
    _check_job(options)
    arguments = [f"--with={other}" for other in options.others]
    for key in (*OF_THE_MODEL, *OF_THE_JOB):
        flag, value = "--" + key.replace("_", "-"), getattr(options, key)
        arguments += [] if value is None or value is False else [flag if value is True else f"{flag}={value}"]

    output = Path(options.output).expanduser()
    folder = runs_dir() / "captions" / f"{output.stem}-{digest(str(output.absolute()))[:8]}"
    arguments += ["--", options.run, *options.videos]
    with stopping_on_sigterm():
        left = run_shards(Job(options.videos, output), options.shards, arguments, folder, launcher(options, folder))
    for shard in left:
        print(f"Not finished: {shard}: {last_words(shard.log_file)}", file=sys.stderr)
    with Ledger.open(output) as ledger:
        ledger.publish()
        done, failed = ledger.counts()
    print(f"{output}: {done:,} files captioned, {failed:,} failed")
    require(not (left or failed), "some files have no caption; the same command tries them again")
    return 0
