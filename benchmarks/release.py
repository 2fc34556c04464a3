"""Today's code against the first release's, each in a process of its own, taking turns at the same work."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.timing import interleaved
from tests.helpers import REPOSITORY

RELEASE = "99e08cc"
WORK = ("APML, K = 10", "APML, one view", "SC-SSL, one view", "Transformer step", "Beam 5, 128 clips")


def _check_out(folder):
    """Laid out as it is when installed. False where there is no history to take it from."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        return False
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    (folder / "src/vidcap").rename(folder / "vidcap")
    for name in ("data_modules", "experiments"):
        (folder / name).rename(folder / "vidcap" / name)
    return True


def _start(tree):
    command = [sys.executable, "-P", Path(__file__).with_name("release_worker.py")]
    environment = os.environ | {"PYTHONPATH": str(tree)}
    return subprocess.Popen(
        command, cwd=tree, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def _asking(worker, work):
    def ask(repeat):
        print(work, repeat, sep="\t", file=worker.stdin, flush=True)
        assert worker.stdout.readline() == "done\n"

    return ask


def release(repeats):
    rows = []
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        if not _check_out(Path(folder)):
            print(f"Skipping the comparison with {RELEASE}: it needs the git history")
            return []
        workers = {"baseline_s": _start(Path(folder)), "ours_s": _start(REPOSITORY)}
        for worker in workers.values():
            stack.enter_context(worker)
        for work in WORK:
            contenders = {name: _asking(worker, work) for name, worker in workers.items()}
            interleaved(contenders, 1)  # which builds the models
            rows.append({"work": f"{work}, against {RELEASE}", **interleaved(contenders, repeats + 2)})
    return rows
