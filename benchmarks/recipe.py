"""The best recipe on msrvtt1k as a whole command, against the first release's, each from an empty cache.

The runs are kept in `build/recipe`. Consensus search is then timed on the release's model, which both trees can read.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.release import RELEASE, check_out, side_by_side
from benchmarks.timing import seconds
from tests.helpers import REPOSITORY
from vidcap.core.files import data_dir

KEPT = REPOSITORY / "build" / "recipe"
SEARCHES = ("Consensus of 128, the ensemble", "Consensus of 128, as the recipe tests", "The same, ours of 64")


def _run(tree, experiment, folder):
    """Its seconds and its test scores."""
    with tempfile.TemporaryDirectory() as cache:
        environment = {"PYTHONPATH": str(tree), "VIDCAP_CACHE": cache, "VIDCAP_DATA": str(data_dir())}
        command = [sys.executable, "-P", "-m", "vidcap", "run", experiment, f"run_dir={folder}"]
        options = {"cwd": KEPT, "env": os.environ | environment | {"WANDB_MODE": "disabled"}, "check": True}
        took = seconds(lambda: subprocess.run(command, stdout=sys.stderr, **options))
    return took, json.loads((folder / "results.json").read_text())["test"]


def recipe(repeats):
    with tempfile.TemporaryDirectory() as tree:
        if not ((data_dir() / "msrvtt1k/siglip_plain.h5").exists() and check_out(Path(tree))):
            print("Skipping the whole recipe: it needs the git history, and msrvtt1k's features under VIDCAP_DATA")
            return []
        shutil.rmtree(KEPT, ignore_errors=True)
        KEPT.mkdir(parents=True)
        before, old = _run(tree, "best_msrvtt1k", KEPT / "release")
        after, new = _run(REPOSITORY, "best_msrvtt1k_fast", KEPT / "fast")

        row = {"work": f"The best recipe, whole, against {RELEASE}", "baseline_s": before, "ours_s": after}
        row |= {"baseline_CIDEr": old["CIDEr"], "CIDEr": new["CIDEr"]}
        inputs = {"BENCHMARK_RUN": str(KEPT / "release"), "BENCHMARK_DATA": str(data_dir() / "msrvtt1k")}
        return [row, *side_by_side(Path(tree), SEARCHES, repeats, inputs)]
