"""A run's CSV log and its W&B logger."""

import csv
import netrc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from vidcap.core.errors import VidcapError, unknown
from vidcap.core.files import write_text
from vidcap.runs.folder import RunFolder

_HEADER = "step,key,value\n"


def read_log(path: Path) -> list[tuple[int, str, float]]:
    """The rows of `metrics.csv`, without any last line that a crash cut short."""
    lines = path.read_text(encoding="utf-8").split("\n")[1:-1] if path.exists() else []
    return [(int(step), key, float(value)) for step, key, value in csv.reader(lines)]


class CsvLog(Logger):
    """One row for each value. Lightning's `CSVLogger` would delete the file on resuming."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = folder / "metrics.csv"

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""

    @rank_zero_only
    def rewind(self, step: int) -> None:
        """Forget the steps that a resumed run is about to repeat."""
        write_text(self.path, _HEADER + "".join(f"{s},{k},{v!r}\n" for s, k, v in read_log(self.path) if s < step))

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        try:
            with self.path.open("a", encoding="utf-8") as file:
                rows = "".join(f"{step or 0},{key},{float(value)!r}\n" for key, value in metrics.items())
                file.write(rows if file.tell() else _HEADER + rows)
        except OSError as error:
            raise VidcapError(f"{self.path}: cannot write: {error.strerror}") from error


def logged_in() -> bool:
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlparse(os.environ.get("WANDB_BASE_URL", "https://api.wandb.ai")).netloc
    try:
        return host in netrc.netrc(os.environ.get("NETRC")).hosts
    except (OSError, netrc.NetrcParseError):
        return False


def wandb_mode(options: Mapping[str, Any]) -> str:
    mode = options.get("mode") or os.environ.get("WANDB_MODE") or "online"
    if mode not in ("online", "offline", "disabled"):
        raise unknown("wandb.mode", mode, ("online", "offline", "disabled"))
    return "offline" if mode == "online" and not logged_in() else mode


def wandb_logger(folder: RunFolder, config: dict[str, Any], main_process: bool) -> WandbLogger | None:
    """Every start of a run logs under the same id. Without a login it is offline, and never prompts."""
    options = dict(config.get("wandb", {}))
    options["mode"] = mode = wandb_mode(options)
    if mode == "disabled":
        return None
    os.environ["WANDB_DATA_DIR"] = str(folder.path / "wandb" / "data")  # or tables would land outside the run
    if mode == "offline":
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        os.environ.setdefault("WANDB_SILENT", "true")
    options = {"project": os.environ.get("WANDB_PROJECT", "vidcap"), "group": config["name"], **options}
    logger = WandbLogger(
        name=f"{config['name']}-seed{config['seed_everything']}",
        id=os.environ.get("WANDB_RUN_ID") or (folder.record["wandb_id"] if main_process else None),
        save_dir=folder.path,
        config=config,
        resume="allow" if mode == "online" else None,
        **options,
    )
    logger._wandb_init.pop("anonymous", None)  # W&B warns about it even when it is None
    return logger
