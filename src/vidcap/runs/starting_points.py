"""What `ckpt_path` means: which checkpoint a command starts from, and whether that makes it another run."""

import logging
import shlex
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vidcap.config.experiment import Experiment
from vidcap.core.checkpoint_files import BEST, LAST, find_checkpoint, read_checkpoint
from vidcap.core.files import digest_files, replacing
from vidcap.errors import VidcapError, require
from vidcap.runs.checkpointing import lost_best
from vidcap.runs.folder import RunFolder
from vidcap.runs.identity import run_folder, shorter_run
from vidcap.runs.reopening import folder_of
from vidcap.runs.settings import LENGTH_KEYS, is_shorter

log = logging.getLogger(__name__)


@dataclass
class Start:
    folder: RunFolder
    settings: dict[str, Any]
    checkpoint: Path | None = None  # set if it is not the one that the folder would use anyway


def find_start(experiment: Experiment, training: bool) -> Start:
    """Training goes on from a run's last checkpoint, and evaluation takes its best. Any other makes another run."""
    home = Start(*run_folder(experiment))
    own = home.folder.path / (LAST if training else BEST)
    given = experiment.config.get("ckpt_path")
    checkpoint = _named_checkpoint(given, home.folder, training) if given else own

    if checkpoint.resolve() == own.resolve():
        if not training and not own.exists():
            require(not home.folder.fitted, lost_best(home.folder.path))
            raise VidcapError(f"{own}: no checkpoint for this config; run `vidcap fit` first, or pass --ckpt_path")
        return home

    require(checkpoint.is_file(), f"{checkpoint}: no such checkpoint")
    if training:
        remedy = f"name a last.ckpt, or start a new training from these weights with model.init_from={given}"
        require("optimizer_states" in read_checkpoint(checkpoint), f"{checkpoint}: holds only weights; {remedy}")
    if home.folder.has_trained and checkpoint.resolve().is_relative_to(home.folder.path.resolve()):
        experiment = replace(experiment, config=experiment.config | {"run_dir": None})  # which is taken
    extra = {"checkpoint": digest_files([checkpoint])[checkpoint]}
    return Start(*run_folder(experiment, extra), checkpoint)


def _named_checkpoint(given: str, home: RunFolder, training: bool) -> Path:
    if given in ("best", "last"):
        return home.path / (BEST if given == "best" else LAST)
    run = folder_of(given) if Path(given).expanduser().is_dir() else None
    if run:
        return run.path / (LAST if training else BEST)
    return find_checkpoint(given).absolute()


def lengthens_a_run(start: Start) -> bool:
    """Whether training goes on from a shorter run of the same experiment, whose best weights may then stay the best."""
    shorter = folder_of(start.checkpoint) if start.checkpoint else None
    if not shorter or start.checkpoint != shorter.path / LAST or not (shorter.path / BEST).exists():
        return False
    record = shorter.record
    same_data = record.get("places", start.folder.places) == start.folder.places
    return same_data and is_shorter(record["settings"], start.settings)


def copy_history(start: Start) -> None:
    """From the run that it lengthens."""
    assert start.checkpoint
    shorter = start.checkpoint.parents[1]
    for file in (shorter / BEST, shorter / "metrics.csv", *shorter.glob("validations/*.json")):
        if file.exists():
            with replacing(start.folder.path / file.relative_to(shorter)) as temporary:
                shutil.copyfile(file, temporary)


def mention_shorter_run(experiment: Experiment, start: Start) -> None:
    shorter = shorter_run(experiment, start.settings)
    if shorter:
        recorded = shorter.record["settings"]
        length = ", ".join(f"{key}={recorded[key]}" for key in LENGTH_KEYS if key in recorded)
        log.warning(
            "This run starts from zero, but a shorter one exists (%s). To go on from that, stop and add --ckpt_path=%s",
            length,
            shlex.quote(str(shorter.path)),
        )
