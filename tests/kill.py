"""Kill a real run at random moments, and compare its end with an uninterrupted run's.

The tests use a short version. The long one: python -m tests.kill FOLDER KILLS EXPERIMENT [key=value ...]
"""

import multiprocessing
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.helpers import load, same_weights
from tests.runs.conftest import scores


class Report(NamedTuple):
    identical: bool
    killed_during: Counter


def _run(arguments, folder):
    os.setsid()
    os.environ["VIDCAP_CACHE"] = str(folder / "cache")
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    from vidcap.cli import main
    from vidcap.features import store

    store.SHARD_SECONDS = 0.1  # many writes to be killed in, as with checkpoint_minutes
    sys.exit(main(["run", *arguments, f"run_dir={folder / 'run'}", "checkpoint_minutes=0", "--no-test"]))


def _phase(folder):
    if list(folder.glob("run/checkpoints/.*.partial")):
        return "checkpoint write"
    return "training" if _saved_at(folder) else "data and features"


def _saved_at(folder):
    last = folder / "run/checkpoints/last.ckpt"
    return last.exists() and last.stat().st_mtime_ns


def survives_kills(arguments, root, kills, seed):
    # Forking from a server that has done the imports puts the kills in the work rather than in start-up.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["vidcap.runs.jobs", "timm", "transformers.models.bert.modeling_bert", "wandb"])

    def start(folder):
        folder.mkdir(parents=True, exist_ok=True)
        process = context.Process(target=_run, args=(arguments, folder))
        process.start()
        return process

    def finish(folder):
        process, started = start(folder), time.monotonic()
        process.join()
        assert process.exitcode == 0, (folder / "log").read_text()[-2000:]
        return time.monotonic() - started

    whole, parts, moments, phases = root / "whole", root / "parts", random.Random(seed), Counter()
    seconds = finish(whole)
    preparing = seconds - (time.time() - min(path.stat().st_mtime for path in whole.glob("run/validations/*")))
    for kill in range(kills):
        process = start(parts)
        if kill < kills // 3:  # anywhere in start-up and extraction
            process.join(moments.uniform(0.2, 0.6) * preparing)
        else:  # after some more training, and every other time during a write
            saved = _saved_at(parts)
            while _saved_at(parts) == saved and process.is_alive():
                time.sleep(0.005)
            process.join(moments.uniform(0, (seconds - preparing) / kills / 2))
            while kill % 2 == 0 and _phase(parts) == "training" and process.is_alive():
                pass
        if process.is_alive():
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL), (parts / "log").read_text()[-2000:]
        phases[_phase(parts) if process.exitcode else "already finished"] += 1
    finish(parts)
    first, second = whole / "run", parts / "run"
    same_captions = load(first / "val_predictions.json") == load(second / "val_predictions.json")
    return Report(same_captions and scores(first) == scores(second) and same_weights(first, second), phases)


if __name__ == "__main__":
    print(report := survives_kills(sys.argv[3:], Path(sys.argv[1]).absolute(), int(sys.argv[2]), seed=0))
    sys.exit(not report.identical)
