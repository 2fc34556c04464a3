"""An experiment's config: its file, the files that it extends, and overrides, merged and then resolved."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vidcap.config.merging import Config, merge, nested, settled, with_init_args
from vidcap.config.yaml_files import MAX_DEPTH, SHIPPED, interpolate, locate, parse_yaml, read_yaml
from vidcap.errors import VidcapError, require, unknown
from vidcap.evaluation.measures import parse_measures

CLASS_SECTIONS = ("model", "data")
OPTIMIZER_SECTIONS = ("optimizer", "lr_scheduler")
LIGHTNING_KEYS = ("seed_everything", *CLASS_SECTIONS, "trainer", *OPTIMIZER_SECTIONS)
TOP_KEYS = ("name", *LIGHTNING_KEYS, "ckpt_path", "wandb", "run_dir", "checkpoint_minutes", "measures")
IGNORED_KEYS = ("verbose", "weights_only", "return_predictions")  # LightningCLI's; accepted, and without effect
PLATEAU = "pytorch_lightning.cli.ReduceLROnPlateau"  # torch's, with the `monitor` to follow

# Where a class that is named without its module is.
_MODULES = {
    "model": "vidcap.methods",
    "data": "vidcap.data_modules",
    "optimizer": "torch.optim",
    "lr_scheduler": "torch.optim.lr_scheduler",
}


@dataclass
class Experiment:
    config: Config
    origin: str  # its file, for messages
    import_path: list[str]  # where its own classes may be

    @property
    def name(self) -> str:
        return self.config["name"]

    @property
    def seed(self) -> int:
        return self.config["seed_everything"]


def load_experiment(files: Iterable[str], overrides: Iterable[Config] = (), beside: Path | None = None) -> Experiment:
    """`files` are names or paths, each merged onto the one before."""
    paths = [locate(name, "experiment", beside=beside) for name in files]
    import_path = [str(Path.cwd())]
    if beside:
        import_path.append(str(beside.parent.absolute()))

    config: Config = {"name": "experiment", "seed_everything": 0}
    for path in paths:
        config = merge(config | {"name": path.stem}, _read(path, (), import_path, {}))
    make_importable(import_path)
    for override in overrides:
        config = merge(config, _normalized(override, "override"))

    origin = str(paths[-1]) if paths else "command line"
    config = interpolate(settled(config), origin)
    _check_plain_values(config, origin)
    return Experiment(config, origin, import_path)


def make_importable(folders: Iterable[str]) -> None:
    for folder in folders:
        if folder not in sys.path:
            sys.path.append(folder)


def parse_override(text: str) -> Config:
    """`model.width=256` as nested keys. The value is YAML."""
    key, equals, value = text.removeprefix("--").partition("=")
    require(equals and key, f"'{text}' is not an override; write key=value, as in model.width=256")
    if _is_plain_text(value):
        return nested(key, value)
    return nested(key, parse_yaml(f"value: {value}", f"override {key}")["value"])


def _is_plain_text(value: str) -> bool:
    """Whether YAML would misread it: as a comment, an alias or a mapping, or 12:00:00 as the number 43200."""
    if value.startswith(("[", "{", "'", '"')):
        return False
    if re.fullmatch(r"\d+(:\d+)+", value):
        return True
    return any(mark in value for mark in (": ", " #", "\n", "%", "@", "*", "&", "!"))


def _check_plain_values(config: Config, origin: str) -> None:
    seed, name = config["seed_everything"], config["name"]
    require(type(seed) is int and 0 <= seed < 1 << 32, f"{origin}: the seed is {seed!r}, not a whole number from 0")
    require(isinstance(name, str) and name, f"{origin}: name is {name!r}, not text")
    minutes = config.get("checkpoint_minutes", 0)
    require(type(minutes) in (int, float), f"{origin}: checkpoint_minutes is {minutes!r}, not a number")
    measures = config.get("measures") or []
    are_names = isinstance(measures, list) and all(isinstance(each, str) for each in measures)
    require(are_names, f"{origin}: measures takes a list, as in [BERTScore, CLIPScore]")
    parse_measures(measures)
    for key in ("run_dir", "ckpt_path"):
        require(isinstance(config.get(key) or "", str), f"{origin}: {key} is not text; put it in quotes")


def _read(path: Path, children: tuple[Path, ...], import_path: list[str], done: dict[Path, Config]) -> Config:
    """A file laid over those that it extends. `children` are the files that led to it."""
    resolved = path.resolve()
    if resolved in children:
        raise VidcapError(f"cycle in extends: {' -> '.join(file.name for file in (*children, path))}")
    require(len(children) < MAX_DEPTH, f"{path}: extends goes deeper than the limit of {MAX_DEPTH}")
    if resolved in done:
        return done[resolved]

    own = read_yaml(path)
    if not resolved.is_relative_to(SHIPPED.resolve()):
        import_path.append(str(path.parent.absolute()))
    make_importable(import_path)

    config: Config = {}
    for parent in _parents(own.pop("extends", None), path):
        inherited = _read(locate(parent, "experiment", beside=path), (*children, resolved), import_path, done)
        config = merge(config, {key: value for key, value in inherited.items() if key not in ("name", "run_dir")})
    done[resolved] = merge(config, _normalized(own, str(path), beside=path))
    return done[resolved]


def _parents(extends: Any, path: Path) -> list[str]:
    parents = [extends] if isinstance(extends, str) else extends or []
    are_names = isinstance(parents, list) and all(isinstance(parent, str) for parent in parents)
    require(are_names, f"{path}: extends takes a name or a list of names")
    return parents


def _normalized(given: Config, origin: str, beside: Path | None = None) -> Config:
    """In LightningCLI's form: `model.width` is short for `model.init_args.width`, and `seed` for `seed_everything`."""
    config = {}
    for key, value in given.items():
        if key in IGNORED_KEYS:
            continue
        if key == "seed":
            key = "seed_everything"
        if key not in TOP_KEYS:
            raise VidcapError(f"{origin}: {unknown('key', key, (*TOP_KEYS, 'extends', 'seed'))}")

        if key in (*_MODULES, "trainer") and isinstance(value, str) and value.endswith((".yaml", ".yml")):
            value = read_yaml(locate(value, key, beside=beside))
        if key in ("trainer", "wandb"):
            require(isinstance(value, dict), f"{origin}: {key} must hold keys and values")
        if key in CLASS_SECTIONS or (key in OPTIMIZER_SECTIONS and value is not None):
            value = _class_section(key, value, origin)
        config[key] = value
    return config


def _class_section(key: str, value: Any, origin: str) -> Config:
    if isinstance(value, str):
        value = {"class_path": value}
    require(isinstance(value, dict), f"{origin}: {key} must hold keys and values")
    require(isinstance(value.get("init_args") or {}, dict), f"{origin}: {key}.init_args must hold keys and values")
    section = with_init_args(value)
    section["init_args"] = (section.get("init_args") or {}) | (section.pop("dict_kwargs", None) or {})
    if section["init_args"].get("language") is False:
        section["init_args"]["language"] = "no"  # Norwegian, which YAML reads as false

    path = section.get("class_path")
    if key == "lr_scheduler" and re.fullmatch(r"((torch|lightning)\..*)?ReduceLROnPlateau", str(path)):
        section["class_path"] = PLATEAU
    elif isinstance(path, str) and path.isidentifier():
        section["class_path"] = f"{_MODULES[key]}.{path}"
    return section
