"""Writing a comparison's tables and its self-contained HTML report."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from vidcap.core.files import read_own_json, write_text
from vidcap.studies import tables
from vidcap.studies.comparison import Comparison, Row
from vidcap.studies.plots import figures
from vidcap.video.reader import UnreadableVideo, read_frames

CLIPS = 12
FRAMES = 8
REFERENCES = 5


def write_report(comparison: Comparison, folder: Path) -> Path:
    for suffix, render in (("md", tables.as_markdown), ("csv", tables.as_csv), ("tex", tables.as_latex)):
        write_text(folder / f"table.{suffix}", render(comparison))
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    header, *rows = tables.cells(comparison)
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(template)
    html = page.render(
        title=comparison.title,
        header=header,
        rows=rows,
        legend=tables.legend(comparison),
        figures={title: _inline("svg+xml", svg) for title, svg in figures(comparison).items()},
        clips=_clips(comparison),
    )
    write_text(folder / "report.html", html)
    return folder / "report.html"


def _inline(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _clips(comparison: Comparison) -> list[dict[str, Any]]:
    """Those on which the rows' CIDEr is farthest apart, both over all seeds and in the first, which is shown."""
    rows = [row for row in comparison.rows if row.clips == comparison.rows[0].clips]
    spread = np.ptp([[row.by_clip["CIDEr"].mean(0), row.by_clip["CIDEr"][0]] for row in rows], axis=0).min(0)
    one_for_each_run = {row.trials[0].origin: row for row in reversed(rows)}
    details = {row.name: _details(row, comparison.split) for row in reversed(one_for_each_run.values())}
    clips = []
    for index in np.argsort(-spread, kind="stable")[:CLIPS]:
        clip = rows[0].clips[index]
        known = {name: each.get(clip, {}) for name, each in details.items()}
        clips.append(
            {
                "id": clip,
                "frames": _frames(next(filter(None, (each.get("video") for each in known.values())), None)),
                "captions": [(row.name, row.trials[0].captions[clip], row.by_clip["CIDEr"][0, index]) for row in rows],
                "references": rows[0].trials[0].references[clip][:REFERENCES],
                "masks": {name: each["frame_weights"] for name, each in known.items() if "frame_weights" in each},
            }
        )
    return clips


def _details(row: Row, split: str) -> dict[str, dict[str, Any]]:
    folder = row.trials[0].folder
    return read_own_json(folder.split_file(split, "clips")) if folder else {}


def _frames(video: str | None) -> list[str]:
    if video is None:
        return []
    try:
        frames = read_frames(Path(video), FRAMES)
    except UnreadableVideo:  # the runs may have come from another machine
        return []
    images = []
    for frame in frames:
        image, output = Image.fromarray(frame), io.BytesIO()
        image.thumbnail((200, 200))
        image.save(output, "jpeg", quality=75)
        images.append(_inline("jpeg", output.getvalue()))
    return images
