"""A run's folder: what it holds, who may write to it, and whether it may be continued."""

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
from vidcap.core.errors import VidcapError, check_format, require, some
from vidcap.core.files import PARTIAL, read_own_json, write_json, write_text

FORMAT = 1
_LIBRARIES = ("torch", "torchvision", "pytorch-lightning", "transformers", "timm", "av", "pycocoevalcap", "jieba")

log = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def record(self) -> dict[str, Any]:
        require(self.exists, f"{self.path}: not a run folder; it has no run.json")
        record = read_own_json(self.path / "run.json")
        check_format(self.path, record.get("format"), FORMAT)
        return record

    def note(self, **values: Any) -> None:
        write_json(self.path / "run.json", self.record | values)

    @property
    def results(self) -> dict[str, Any]:
        path = self.path / "results.json"
        return read_own_json(path) if path.exists() else {}

    @property
    def has_test_clips(self) -> bool:
        return "test clips" in self.record.get("inputs", {})

    def finished(self, test: bool = True) -> bool:
        if not (self.exists and self.record.get("fitted") and "val" in self.results):
            return False
        return "test" in self.results or not (test and self.has_test_clips)

    def split_file(self, split: str, what: str) -> Path:
        """As in `predictions.json` for the test split and `val_predictions.json` for validation."""
        return self.path / (f"{what}.json" if split == "test" else f"{split}_{what}.json")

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
        try:
            for leftover in self.path.rglob(f".*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def open(self, config: dict[str, Any], settings: dict[str, Any], code: str, fresh: bool) -> None:
        """Start the run, or check that the one here is the same. Call it with the lock held."""
        contents = [p for p in self.path.iterdir() if p.name != ".lock" and not p.name.startswith("replaced-")]
        require(self.exists or not contents, f"{self.path}: holds other files and is not a run folder")
        if self.exists:
            before = self.record["settings"]
            changed = sorted(key for key in before.keys() | settings.keys() if before.get(key) != settings.get(key))
            require(not changed, f"{self.path}: holds a run with another {some(changed)}; choose another run_dir")
            if fresh:
                aside = self.path / f"replaced-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
                aside.mkdir()
                for path in sorted(contents, key=lambda path: path.name == "run.json"):
                    path.rename(aside / path.name)
                log.info("The earlier run is now in %s", aside)
            elif self.record["code"] != code:
                log.warning("%s was started with other source code; pass --fresh to start it again", self.path)
        if not self.exists:
            versions = {name: importlib.metadata.version(name) for name in _LIBRARIES}
            record = {
                "format": FORMAT,
                "name": config["name"],
                "settings": settings,
                "code": code,
                "commit": _git_commit(),
                "versions": {"python": platform.python_version(), "vidcap": vidcap.__version__, **versions},
                "wandb_id": uuid.uuid4().hex[:12],
            }
            write_json(self.path / "run.json", record)
        if not (self.path / "config.yaml").exists():
            write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def check_inputs(self, fingerprints: dict[str, str]) -> None:
        """Refuse to carry on with other data than the run began with."""
        known = self.record.get("inputs", {})
        changed = [name for name, value in fingerprints.items() if known.get(name, value) != value]
        require(not changed, f"{self.path}: its inputs have changed ({some(changed)}); pass --fresh to start it again")
        if fingerprints.keys() - known.keys():
            self.note(inputs=known | fingerprints)


def _git_commit() -> str | None:
    """Of the working directory, marked if it has changes."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None
