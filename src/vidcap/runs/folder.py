"""A run's folder: what it holds, who may write to it, and whether it may be continued. Nothing here imports torch."""

import importlib.metadata
import logging
import platform
import subprocess
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

import vidcap
from vidcap.core.files import PARTIAL, read_own_json, write_json, write_text
from vidcap.errors import VidcapError, check_format, require, some
from vidcap.runs.settings import differences, is_shorter, paths_of

FORMAT = 1
_LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "transformers", "timm", "av", "pycocoevalcap", "jieba")
_RECORD_TYPES = {"format": int, "settings": dict, "code": str, "wandb_id": str}

log = logging.getLogger(__name__)


class DamagedRecord(VidcapError):
    """The folder's `run.json` cannot be read."""


class RunFolder:
    """`paths` and `places` are those of the command that came looking for it, as written and as resolved."""

    def __init__(self, path: Path, paths: dict[str, str] | None = None, places: dict[str, str] | None = None) -> None:
        self.path, self.paths, self.places = path, paths or {}, places or {}
        self._is_locked = False

    # Reading

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def record(self) -> dict[str, Any]:
        require(self.exists, f"{self.path}: not a run folder; it has no run.json")
        remedy = "restore it, or pass --fresh to start the run again"
        try:
            record = read_own_json(self.path / "run.json")
        except VidcapError as error:
            raise DamagedRecord(f"{error}; {remedy}") from error

        fields = record if isinstance(record, dict) else {}
        if isinstance(fields.get("format"), int):
            check_format(self.path, fields["format"], FORMAT)
        for key, kind in _RECORD_TYPES.items():
            if not isinstance(fields.get(key), kind):
                raise DamagedRecord(f"{self.path / 'run.json'}: damaged, as it has no '{key}'; {remedy}")
        return record

    @property
    def results(self) -> dict[str, Any]:
        path = self.path / "results.json"
        results = read_own_json(path) if path.exists() else {}
        require(isinstance(results, dict), f"{path}: damaged; delete it, and the same command scores the run again")
        return results

    @property
    def fitted(self) -> bool:
        return self.exists and bool(self.record.get("fitted"))

    @property
    def has_trained(self) -> bool:
        """Whether it holds weights of its own, finished or not."""
        return any(self.path.glob("checkpoints/*.ckpt"))

    @property
    def is_retest(self) -> bool:
        """Whether it only scored another run's checkpoint, as `vidcap test --ckpt_path` does with other settings."""
        return "checkpoint" in self.record["settings"] and not (self.fitted or self.has_trained)

    @property
    def has_test_clips(self) -> bool:
        return "test clips" in self.record.get("inputs", {})

    def finished(self, test: bool = True) -> bool:
        if not (self.fitted and "val" in self.results):
            return False
        return "test" in self.results or not (test and self.has_test_clips)

    def split_file(self, split: str, what: str) -> Path:
        """As in `predictions.json` for the test split and `val_predictions.json` for validation."""
        return self.path / (f"{what}.json" if split == "test" else f"{split}_{what}.json")

    def differences(self, settings: dict[str, Any]) -> list[str]:
        """The settings in which the run here is another. One that went on from a checkpoint need not name it again."""
        changed = differences(self.record["settings"], settings)
        if "checkpoint" not in settings and self.has_trained:
            return [key for key in changed if key != "checkpoint"]
        return changed

    # Writing

    def note(self, **values: Any) -> None:
        write_json(self.path / "run.json", self.record | values)

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=0)
        except Timeout:
            raise VidcapError(f"{self.path}: this run is already in progress in another process") from None
        except OSError as error:
            raise VidcapError(f"{self.path}: cannot write: {error.strerror}; set VIDCAP_RUNS or run_dir") from error
        self._is_locked = True
        try:
            for leftover in self.path.rglob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            self._is_locked = False
            lock.release()

    def open(self, config: dict[str, Any], settings: dict[str, Any], code: str, fresh: bool) -> None:
        """Start the run, or check that the one here is the same. Call it with the lock held."""
        if self.exists:
            try:
                self._check_settings(settings)
            except DamagedRecord:
                if not fresh:
                    raise
        elif self.has_trained and (self.path / "config.yaml").exists():
            require(fresh, f"{self.path}: its run.json is gone; restore it, or pass --fresh to start the run again")
        else:
            require(not self._contents(), f"{self.path}: holds other files and is not a run folder")

        if fresh:
            self.set_aside()
        if not self.exists:
            write_json(self.path / "run.json", _new_record(config["name"], settings, code))
        if not (self.path / "config.yaml").exists():
            write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def set_aside(self) -> None:
        """Move the run into a subfolder, whatever state it is in. Call it with the lock held."""
        contents = sorted(self._contents(), key=lambda path: path.name == "run.json")  # which marks the folder as ours
        if not contents:
            return
        aside = self.path / f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        aside.mkdir()
        for path in contents:
            path.rename(aside / path.name)
        log.info("The earlier run is now in %s", aside)

    def check_inputs(self, fingerprints: dict[str, str]) -> None:
        """Refuse to carry on with other data than the run began with, and note where that data is now."""
        record = self.record
        known = record.get("inputs", {})

        # A starting checkpoint is listed under its path, as that was first written.
        first_paths = paths_of(record["settings"])
        first_names = {path: first_paths.get(key, path) for key, path in self.paths.items() if key.startswith("model.")}
        fingerprints = {first_names.get(name, name): value for name, value in fingerprints.items()}

        changed = [name for name, value in fingerprints.items() if known.get(name, value) != value]
        require(not changed, f"{self.path}: its inputs have changed ({some(changed)}); pass --fresh to start it again")
        if fingerprints.keys() - known.keys():
            self.note(inputs=known | fingerprints)
        if self._is_locked and self.places and self.places != record.get("places"):
            self.note(places=self.places)

    def _contents(self) -> list[Path]:
        return [path for path in self.path.iterdir() if path.name != ".lock" and not path.name.startswith("replaced-")]

    def _check_settings(self, settings: dict[str, Any]) -> None:
        changed = self.differences(settings)
        remedy = "choose another run_dir"
        if is_shorter(self.record["settings"], settings):
            remedy += f", and add ckpt_path={self.path} to go on from this one"
        require(not changed, f"{self.path}: holds a run with another {some(changed)}; {remedy}")


def _new_record(name: str, settings: dict[str, Any], code: str) -> dict[str, Any]:
    versions = {library: importlib.metadata.version(library) for library in _LIBRARIES}
    return {
        "format": FORMAT,
        "name": name,
        "started": time.strftime("%Y-%m-%dT%H:%M:%S%z"),
        "settings": settings,
        "code": code,
        "commit": _git_commit(),
        "versions": {"python": platform.python_version(), "vidcap": vidcap.__version__, **versions},
        "wandb_id": uuid.uuid4().hex[:12],
    }


def _git_commit() -> str | None:
    """Of the working directory, marked if it has changes."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
