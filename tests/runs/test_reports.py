"""What a run writes to its log and says in the terminal."""

import csv
from pathlib import Path

import pytest
import torch

from vidcap.cli.output import print_scores
from vidcap.methods import Supervised
from vidcap.runs.metrics_log import append_to_log, read_log, rewind_log

LOG = Path("metrics.csv")


def test_any_name_survives_the_log():
    rows = [(0, 'train/a,b "c"', 0.1), (1, "two\nlines", float("inf")), (2, "损失", 1e-30)]
    append_to_log(LOG, rows[:1])
    append_to_log(LOG, rows[1:])
    assert read_log(LOG) == rows
    with LOG.open(newline="", encoding="utf-8") as file:
        assert [row["key"] for row in csv.DictReader(file)] == [key for _, key, _ in rows]


def test_a_log_that_was_edited_or_cut_short_reads():
    LOG.write_bytes(b"\xef\xbb\xbfstep,key,value\r\n\r\n0,a,1.5\r\n  \n,,\n1,a,b,2.5\n2,a\n\0\0\n3,a,4.5\n4,a,5.")
    assert read_log(LOG) == [(0, "a", 1.5), (1, "a,b", 2.5), (3, "a", 4.5)]

    before = LOG.read_bytes()
    rewind_log(LOG, 3)
    assert LOG.read_text() == 'step,key,value\n0,a,1.5\n1,"a,b",2.5\n'
    assert Path("metrics.damaged.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("entry", "borrowed", "note"),
    [
        ({}, True, ""),
        ({"seen_in_training": 0}, True, ""),
        ({"seen_in_training": None}, False, ""),
        ({"seen_in_training": None}, True, "(not known whether the model was trained on these clips)"),
        ({"seen_in_training": 4}, False, "(inflated: the model was trained on 4 of these clips)"),
    ],
)
def test_overlap_with_training_stands_beside_the_score(entry, borrowed, note, capsys):
    print_scores({"test": {"CIDEr": 419.0, "clips": 5, "listed_clips": 6} | entry}, borrowed)
    assert capsys.readouterr().out.partition("5 of 6")[2].strip() == note


def test_progress_comes_as_lines_where_there_is_no_terminal(tiny, vidcap, monkeypatch):
    clock = iter(range(0, 10**9, 20))  # every glance at it takes 20 seconds
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    monkeypatch.setattr("vidcap.core.progress.LONGEST_SILENCE_SECONDS", 0)
    vidcap("run", "tiny.yaml", "data.eval_batch_size=1")
    for start in ("Training: 3 of 8, ", "Validating: 2 of 3, "):
        assert [line for line in vidcap.err.splitlines() if line.startswith(start) and " left" in line]
    assert "\r" not in vidcap.err


@pytest.mark.parametrize("setting", [f"model.width={10**12}", f"model.width={10**30}", f"data.frames={10**15}"])
def test_a_huge_value_ends_in_one_line(setting, tiny, vidcap):
    assert "memory" in vidcap("run", "tiny.yaml", setting, fails=True)


def test_a_full_gpu_ends_in_one_line_and_other_faults_keep_their_traceback(tiny, vidcap, monkeypatch):
    errors = [
        *[RuntimeError("a bug")] * 2,
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.50 GiB. GPU 0..."),
    ]

    def objective(self, batch):
        raise errors.pop()

    monkeypatch.setattr(Supervised, "objective", objective)
    assert "the GPU's memory (CUDA out of memory. Tried to allocate 2.50 GiB" in vidcap("run", "tiny.yaml", fails=True)
    with pytest.raises(RuntimeError, match="a bug"):
        vidcap("run", "tiny.yaml")
