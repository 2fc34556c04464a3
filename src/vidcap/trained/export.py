"""Exporting a model to a folder that stands alone, with a card that says what it is."""

import logging
from pathlib import Path
from typing import Any

import jinja2
import yaml

import vidcap
from vidcap.core.checkpoint_files import BEST, read_checkpoint
from vidcap.core.files import read_own_json, write_text
from vidcap.errors import require
from vidcap.metrics import METRICS
from vidcap.models.vlm.captioner import PretrainedCaptioner
from vidcap.trained.export_files import is_exported, write_export
from vidcap.trained.model import TrainedModel
from vidcap.trained.peft_export import write_adapters

_NOT_EXPORTED = ("url", "md5", "lighter", "num_workers")  # of the data's settings

log = logging.getLogger(__name__)


def export(model: TrainedModel, folder: Path) -> Path:
    if folder.exists() and not is_exported(folder):
        others = [path for path in folder.iterdir() if not path.name.startswith(".")] if folder.is_dir() else [folder]
        require(not others, f"{folder}: holds other files; export to a new folder")
    origin = model.origin or _origin(model)
    if isinstance(model.captioner, PretrainedCaptioner):
        write_adapters(model.captioner, folder / "adapters")
    write_export(folder, model.entry() | {"origin": origin}, model.captioner.state_dict())
    write_text(folder / "README.md", _model_card(model, origin))
    for path in _local_models(model):
        log.warning("The features need the local model %s, which is not part of the export", path)
    return folder


def _origin(model: TrainedModel) -> dict[str, Any]:
    """What the checkpoint and its run folder say of how the model was made."""
    if model.path is None:
        return {}
    origin = {"method": read_checkpoint(model.path)["vidcap"]["method"], "vidcap": vidcap.__version__}
    run = model.path.absolute().parent.parent
    if not ((run / "run.json").exists() and (run / "config.yaml").exists()):
        return origin
    config = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))
    arguments = {key: value for key, value in config["data"]["init_args"].items() if key not in _NOT_EXPORTED}
    origin |= {"name": config["name"], "seed": config["seed_everything"]}
    origin["data"] = {"class_path": config["data"]["class_path"], "init_args": arguments}
    if model.path.absolute() == run / BEST and (run / "results.json").exists():  # the scores are of that checkpoint
        results = read_own_json(run / "results.json")
        if config["model"]["init_args"].get("ensemble_with") and results["chosen"] == "ensemble":
            log.warning("The run's scores are of an ensemble with other runs, which are not part of the export")
        else:
            origin["scores"] = {split: results[split] for split in ("val", "test") if split in results}
            origin["scoring"] = results["scoring"]
    return origin


def _local_models(model: TrainedModel) -> list[str]:
    recipes = model.data.recipes.values()
    return [recipe[key] for recipe in recipes for key, digest in recipe.get("weights", {}).items() if digest]


def _model_card(model: TrainedModel, origin: dict[str, Any]) -> str:
    template = Path(__file__).with_name("model_card.md").read_text(encoding="utf-8")
    environment = jinja2.Environment(trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True)
    environment.filters["code"] = _as_code
    return environment.from_string(template).render(
        model=model, origin=origin, metrics=METRICS, local_models=_local_models(model)
    )


def _as_code(value: object) -> str:
    """Users' names stay text in Markdown."""
    if isinstance(value, dict | list):
        value = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True)
    return "`" + " ".join(str(value).replace("`", "'").split()) + "`"
