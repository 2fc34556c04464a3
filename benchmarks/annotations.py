"""Reading annotations of MSR-VTT's size, and of ten times that. Each is measured in a new process."""

import json
import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.timing import process_megabytes, seconds
from vidcap.data_modules.selection import group_records
from vidcap.readers.records import read_records


def _measure(path):
    Path("/proc/self/clear_refs").write_text("5")
    before = process_megabytes("VmRSS")
    took = seconds(lambda: group_records(read_records(path), path))
    return {"read_s": took, "added_mb": process_megabytes("VmHWM") - before}


def annotations(_):
    rows = []
    for captions in (200_000, 2_000_000) if sys.platform == "linux" else ():
        entries = (
            {"video_id": f"video{i // 20}", "caption": f"a man is talking about thing {i} on a show"}
            for i in range(captions)
        )
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        ):
            (path := Path(folder, "captions.json")).write_text(json.dumps({"annotations": list(entries)}))
            rows.append({"work": f"Reading {captions:,} captions", **pool.submit(_measure, path).result()})
    return rows
