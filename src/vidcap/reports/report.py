"""Writing a comparison's tables and its self-contained HTML report."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from vidcap.core.clip import Clip
from vidcap.core.files import without_paths, write_outputs
from vidcap.reports import tables
from vidcap.reports.comparison import Comparison, Row, first_row_of_each_run
from vidcap.reports.plots import figures
from vidcap.reports.thumbnails import inline, thumbnails
from vidcap.runs.measuring import clip_details

CLIPS = 12
FRAMES = 8
REFERENCES = 5


def write_report(comparison: Comparison, folder: Path) -> Path:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    header, *rows = tables.cells(comparison)
    html = template.render(
        title=comparison.title,
        lead=comparison.rows[0].lead,
        header=header,
        rows=rows,
        legend=tables.legend(comparison),
        figures={title: inline("svg+xml", svg) for title, svg in figures(comparison).items()},
        clips=_clips(comparison),
    )
    texts = {"md": tables.as_markdown, "csv": tables.as_csv, "tex": tables.as_latex}
    write_outputs(folder, {f"table.{kind}": write(comparison) for kind, write in texts.items()} | {"report.html": html})
    return folder / "report.html"


def _clips(comparison: Comparison) -> list[dict[str, Any]]:
    """Those on which the rows' CIDEr is farthest apart, both over all seeds and in the first, which is shown."""
    rows = [row for row in comparison.rows if row.clips == comparison.rows[0].clips]
    over_seeds = np.ptp([row.by_clip[row.lead].mean(0) for row in rows], axis=0)
    in_first_seed = np.ptp([row.by_clip[row.lead][0] for row in rows], axis=0)
    farthest_first = np.argsort(-np.minimum(over_seeds, in_first_seed), kind="stable")

    details = _details(rows, comparison.split)
    return [_clip(index, rows, details) for index in farthest_first[:CLIPS]]


def _details(rows: list[Row], split: str) -> dict[str, dict[str, Any]]:
    """What each run wrote about its clips, under the name of its first row."""
    details = {}
    for row in first_row_of_each_run(rows):
        folder = row.trials[0].folder
        if folder:
            details[row.name] = clip_details(folder, split)
    return details


def _clip(index: int, rows: list[Row], details: dict[str, dict[str, Any]]) -> dict[str, Any]:
    clip = rows[0].clips[index]
    frames: list[str] = []
    masks = {}
    for name, by_clip in details.items():
        known = by_clip.get(clip, {})
        if known.get("video") and not frames:
            frames = thumbnails(
                Clip(clip, "", video=Path(known["video"]), segment=known.get("segment"), content=known.get("content")),
                FRAMES,
            )
        if "frame_weights" in known:
            masks[name] = known["frame_weights"]

    return {
        "id": without_paths(clip),
        "frames": frames,
        "captions": [(row.name, row.trials[0].captions[clip], row.by_clip[row.lead][0, index]) for row in rows],
        "references": rows[0].trials[0].references[clip][:REFERENCES],
        "masks": masks,
    }
