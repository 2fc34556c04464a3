"""Running a study's jobs, each as its own `vidcap run`: here, or through submitit."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import yaml

from vidcap.core.errors import VidcapError
from vidcap.core.files import write_text
from vidcap.studies.jobs import Job

log = logging.getLogger(__name__)


def _file(job: Job, suffix: str) -> Path:
    return job.folder.path.with_name(job.folder.path.name + suffix)


def _command(job: Job) -> tuple[list[str], dict[str, str]]:
    """The command, and the variables that it needs."""
    write_text(_file(job, ".yaml"), yaml.safe_dump(job.experiment.config, sort_keys=False, allow_unicode=True))
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), *job.experiment.import_path]
    command = [sys.executable, "-m", "vidcap", "run", str(_file(job, ".yaml")), *["--no-test"] * (not job.test)]
    return command, {"PYTHONPATH": os.pathsep.join(paths)}


def run_jobs(jobs: Sequence[Job], launch: Callable[[list[Job]], None]) -> list[Job]:
    """Run what is not finished, stage by stage. Returns the jobs that failed or could not start."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        for stage in sorted({job.stage for job in jobs}):
            ready = [j for j in jobs if j.stage == stage and not j.finished and all(a.finished for a in j.after)]
            if ready:
                launch(ready)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return [job for job in jobs if not job.finished]


def why_failed(job: Job) -> str:
    if waiting := [str(other) for other in job.after if not other.finished]:
        return f"needs {'; '.join(waiting)}"
    path = _file(job, ".log")
    lines = path.read_text(errors="replace").split("\n") if path.exists() else []
    return f"{next(filter(str.strip, reversed(lines)), 'no output')} ({path})"


def run_locally(jobs: list[Job], at_once: int | None = None) -> None:
    """By default one at a time on each GPU, or one at a time on the CPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    gpus = [visible[index] if any(visible) else str(index) for index in range(torch.cuda.device_count())]
    slots = at_once or len(gpus) or 1
    waiting, running = list(jobs), dict[int, tuple[Job, subprocess.Popen]]()
    try:
        while waiting or running:
            for slot in (slot for slot in range(slots) if slot not in running and waiting):
                job = waiting.pop(0)
                command, variables = _command(job)
                if gpus and slots > 1:
                    variables["CUDA_VISIBLE_DEVICES"] = gpus[slot % len(gpus)]
                if slots > 1:
                    variables["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // slots))
                log.info("Starting %s; its log is %s", job, _file(job, ".log"))
                with _file(job, ".log").open("a") as output:
                    running[slot] = (
                        job,
                        subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=output),
                    )
            time.sleep(0.2)
            for slot, (job, process) in list(running.items()):
                if process.poll() is not None:
                    log.info("%s %s", "Failed:" if process.returncode else "Finished", job)
                    del running[slot]
    finally:
        for _, process in running.values():
            process.terminate()  # a run saves before it exits
        for _, process in running.values():
            process.wait()


def _run_remotely(command: list[str], variables: dict[str, str], log_file: Path) -> int:
    with log_file.open("a") as output:
        return subprocess.run(command, env=os.environ | variables, stdout=output, stderr=output).returncode


def run_with_submitit(jobs: list[Job], folder: Path, cluster: str, parameters: dict[str, Any]) -> None:
    import submitit

    try:
        executor = submitit.AutoExecutor(folder / "submitit", cluster=cluster)
        defaults = {"timeout_min": 24 * 60, "name": f"vidcap-{folder.name}"}
        executor.update_parameters(
            **defaults | ({"gpus_per_node": 1, "cpus_per_task": 8} if cluster == "slurm" else {}) | parameters
        )
        with executor.batch():
            submitted = [executor.submit(_run_remotely, *_command(job), _file(job, ".log")) for job in jobs]
    except (RuntimeError, NameError, AssertionError) as error:
        raise VidcapError(f"submitit: {' '.join(str(error).split())[:300]}") from error
    log.info("Submitted %d runs; waiting for them", len(submitted))
    for each in submitted:
        each.wait()
