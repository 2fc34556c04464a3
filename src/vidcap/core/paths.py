"""Where data, derived features and runs live."""

import os
from pathlib import Path


def _from_environment(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser().absolute()


def data_dir() -> Path:
    return _from_environment("VIDCAP_DATA", Path("data"))


def cache_dir() -> Path:
    return _from_environment("VIDCAP_CACHE", _from_environment("XDG_CACHE_HOME", Path("~/.cache")) / "vidcap")


def runs_dir() -> Path:
    return _from_environment("VIDCAP_RUNS", Path("runs"))
