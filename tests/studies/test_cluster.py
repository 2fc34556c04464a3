import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
import submitit
import torch

from vidcap.errors import VidcapError
from vidcap.studies import cluster
from vidcap.studies.processes import Command
from vidcap.studies.requeue import RequeuedCommand
from vidcap.studies.slurm_options import parse_options, with_time_in_minutes


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("slurm_time=12:00:00", "12:00:00"),
        ("slurm_time='12:00:00'", "12:00:00"),
        ("slurm_time=30:00", "30:00"),
        ("slurm_account=0123", "0123"),
        ("slurm_account=1_000", "1_000"),
        ("slurm_account=1e5", "1e5"),
        ("slurm_qos=0x1f", "0x1f"),
        ("slurm_partition=no", "no"),
        ("slurm_constraint=1.10", "1.10"),
        ("slurm_constraint=[a100|h100]", "[a100|h100]"),
        ("timeout_min=720", 720),
        ("mem_gb=1.5", 1.5),
        ("gpus_per_node=null", None),
        ("slurm_use_srun=no", False),
        ("slurm_exclusive=true", True),
        ("slurm_exclusive=false", None),
        ("slurm_exclusive=user", "user"),
        ("slurm_setup=module load cuda", ["module load cuda"]),
        ("slurm_srun_args=[--time, 1:00:00, -c, 010]", ["--time", "1:00:00", "-c", "010"]),
        ("slurm_additional_parameters={begin: 16:00, requeue: true}", {"begin": "16:00", "requeue": True}),
    ],
)
def test_a_slurm_value_arrives_as_it_was_typed(option, value):
    (found,) = parse_options([option]).values()
    assert found == value and type(found) is type(value)


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [("090", 90), ("30:01", 31), ("12:00:00", 720), ("2-3", 3060), ("2-3:04", 3064), ("2-03:04:05", 3065)],
)
def test_each_of_sbatchs_time_formats_is_counted_in_minutes(limit, minutes):
    assert with_time_in_minutes({"slurm_time": limit})["slurm_time"] == minutes


def test_other_times_are_refused():
    with pytest.raises(VidcapError, match="write minutes"):
        with_time_in_minutes({"slurm_time": "12h"})


def test_sbatch_gets_the_options_and_its_refusal_is_reported(vidcap, monkeypatch):
    Path("bin").mkdir()
    for name in ("srun", "sbatch"):
        Path("bin", name).write_text('#!/bin/sh\ncp "$1" script.sh\necho "invalid partition" >&2\nexit 1\n')
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")

    options = ["slurm_time=12:00:00", "slurm_account=0123", "slurm_additional_parameters.begin=16:00"]
    options.append("slurm_gres=gpu:a100:1")
    flags = [f"--slurm={option}" for option in options]
    assert "invalid partition" in vidcap("study", "demo", "--submitit", "slurm", *flags, fails=True)
    lines = Path("script.sh").read_text().splitlines()
    for flag in ("time=12:00:00", "account=0123", "begin=16:00", "signal=USR2@90", "array=0-3%4"):
        assert f"#SBATCH --{flag}" in lines
    assert [line for line in lines if "--gres" in line or "--gpus" in line] == ["#SBATCH --gres=gpu:a100:1"]


class ScriptJob:
    """In place of a study's job, to spare the start of torch."""

    finished = True

    def __init__(self, name, script):
        self.script, self.log_file = script, Path(f"{name}.log").absolute()

    def command(self, variables=None):
        return Command([sys.executable, "-c", self.script], variables or {}, self.log_file)


@pytest.mark.parametrize(("at_once", "seen"), [(None, {"5", "7"}), (1, {"5,7"})])
def test_the_local_executor_shares_out_the_gpus(at_once, seen, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    jobs = [ScriptJob(name, "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])") for name in ("a", "b")]
    cluster.run_on_local_executor(jobs, Path("study"), {}, at_once)
    assert {job.log_file.read_text().strip() for job in jobs} == seen


SAVES_ON_SIGTERM = """
import os, signal, sys, time
from pathlib import Path

def save(*_):
    time.sleep(0.3)
    Path("saved").touch()
    sys.exit(143)

if Path("pid").exists():
    sys.exit(0)
signal.signal(signal.SIGTERM, HANDLER)
Path("writing").write_text(str(os.getpid()))
Path("writing").rename("pid")
time.sleep(600)
"""


def started_job(handler, seconds_to_save):
    executor = submitit.AutoExecutor("submitit", cluster="local")
    executor.update_parameters(timeout_min=5)
    command = ScriptJob("run", SAVES_ON_SIGTERM.replace("HANDLER", handler)).command()
    job = executor.submit(RequeuedCommand(command, seconds_to_save))
    while not Path("pid").exists():
        assert not job.done(), job.stderr()
        time.sleep(0.02)
    return job, psutil.Process(int(Path("pid").read_text()))


@pytest.mark.parametrize("case", ["time limit", "signal to every process", "pre-emption"])
def test_a_job_saves_and_is_requeued(case):
    job, run = started_job("save", seconds_to_save=60)
    task = run.parent()
    if case == "signal to every process":
        run.send_signal(signal.SIGUSR2)
    if case == "pre-emption":
        task.send_signal(signal.SIGTERM)
        run.wait(60)
    task.send_signal(signal.SIGUSR2)

    assert job.result() == 0 and Path("saved").exists()
    assert job.stdout().count("Requeued job") == 1


def test_a_run_that_does_not_stop_in_time_is_requeued_all_the_same():
    job, run = started_job("signal.SIG_IGN", seconds_to_save=0.1)
    run.parent().send_signal(signal.SIGUSR2)
    assert job.result() == 0 and not run.is_running()


def test_a_suspended_job_is_waited_for_and_one_that_is_preempted_for_good_is_reported(monkeypatch, logged):
    """`sacct` gives the next of these states whenever submitit asks."""
    Path("bin").mkdir()
    Path("states").write_text("SUSPENDED\n" * 4 + "RUNNING\n" + "PREEMPTED\n" * 99)
    Path("bin/sacct").write_text(
        '#!/bin/sh\necho "JobID|State|NodeList"\necho "7|$(head -1 states)|a"\nsed -i 1d states\n'
    )
    Path("bin/sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(cluster, "SECONDS_TO_REQUEUE", 0)
    job = submitit.SlurmJob(Path().absolute(), "7")
    monkeypatch.setattr(cluster.time, "sleep", lambda _: job.watcher.update())
    cluster._wait([job])
    assert "RUNNING" not in Path("states").read_text() and "7 was pre-empted" in logged[-1]
