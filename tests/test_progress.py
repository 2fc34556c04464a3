import logging
import sys

import pytest
from tqdm import std

from vidcap.core import progress as module
from vidcap.core.progress import progress


@pytest.fixture
def work(monkeypatch, caplog):
    """Runs steps of one second each, on a clock of our own."""
    clock = [0.0]
    monkeypatch.setattr(std, "time", lambda: clock[0])
    monkeypatch.setattr(module.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(module.log, "handlers", [caplog.handler])
    monkeypatch.setattr(module.log, "propagate", False)
    caplog.set_level(logging.INFO, module.log.name)

    def run(steps):
        for _ in progress(range(steps), "Reading", "clip"):
            clock[0] += 1

    return run


def test_a_log_gets_a_few_whole_lines_and_none_for_short_work(work, caplog, capsys):
    work(9)
    assert caplog.messages == []
    work(3600)
    assert caplog.messages[0].startswith("Reading: 10 of 3600, 00:10 so far, 59:50 left")
    assert 10 < len(caplog.messages) < 20
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar(work, caplog, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    work(5)
    assert "\rReading: 100%|" in capsys.readouterr().err
    assert caplog.messages == []
