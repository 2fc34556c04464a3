"""Today's code against the first release's, each in a process of its own, taking turns at the same work."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import interleaved
from tests.helpers import REPOSITORY

RELEASE = "99e08cc"
WORK = (
    *("APML, K = 10", "APML, one view", "SC-SSL, one view", "Transformer step"),
    *("Beam 5, six layers", "Beam 5, one layer", "Beam 5, one layer, ours in bf16"),
    *("Perplexity", "Perplexity, 5 captions a clip"),
)


def check_out(folder):
    """Laid out as it is when installed. False where there is no history to take it from."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        return False
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    (folder / "src/vidcap").rename(folder / "vidcap")
    for name in ("data_modules", "experiments"):
        (folder / name).rename(folder / "vidcap" / name)
    return True


def _start(tree, variables):
    command = [sys.executable, "-P", Path(__file__).with_name("release_worker.py")]
    environment = os.environ | variables | {"PYTHONPATH": str(tree)}
    return subprocess.Popen(
        command, cwd=tree, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _asking(worker, work):
    def ask(repeat):
        print(work, repeat, sep="\t", file=worker.stdin, flush=True)
        assert worker.stdout.readline() == "done\n"

    return ask


def side_by_side(released, work, repeats, variables=None):
    """A row for each `work` that `release_worker.py` knows. `released` is the release's tree."""
    rows = []
    with _start(released, variables or {}) as theirs, _start(REPOSITORY, variables or {}) as ours:
        for name in work:
            contenders = {"baseline_s": _asking(theirs, name), "ours_s": _asking(ours, name)}
            for ask in contenders.values():
                ask(-1)  # which only builds the model
            rows.append({"work": f"{name}, against {RELEASE}", **interleaved(contenders, repeats)})
    return rows


def release(repeats):
    with tempfile.TemporaryDirectory() as tree:
        if not check_out(Path(tree)):
            print(f"Skipping the comparison with {RELEASE}: it needs the git history")
            return []
        return side_by_side(Path(tree), WORK, repeats + 1)
