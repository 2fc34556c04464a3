"""An experiment's config: its file, the files that it extends, and overrides, merged and then resolved."""

import copy
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vidcap.core.errors import VidcapError, require, unknown
from vidcap.runs.yaml_files import MAX_DEPTH, SHIPPED, interpolate, locate, parse_yaml, read_yaml

CLASS_SECTIONS = ("model", "data")
TOP_KEYS = ("name", "seed_everything", "model", "data", "trainer", "wandb", "run_dir", "checkpoint_minutes")

Config = dict[str, Any]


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
    import_path = [str(folder.absolute()) for folder in (Path(), *([beside.parent] if beside else []))]
    config: Config = {"name": "experiment", "seed_everything": 0}
    for path in paths:
        config = merge(config | {"name": path.stem}, _read(path, (), import_path, {}))
    make_importable(import_path)
    for override in overrides:
        config = merge(config, _normalized(override, "override"))
    origin = str(paths[-1]) if paths else "command line"
    config = interpolate(config, origin)
    seed, name = config["seed_everything"], config["name"]
    require(type(seed) is int and 0 <= seed < 1 << 32, f"{origin}: the seed is {seed!r}, not a whole number from 0")
    require(isinstance(name, str) and name, f"{origin}: name is {name!r}, not text")
    minutes = config.get("checkpoint_minutes", 0)
    require(type(minutes) in (int, float), f"{origin}: checkpoint_minutes is {minutes!r}, not a number")
    require(isinstance(config.get("run_dir") or "", str), f"{origin}: run_dir is not text; put it in quotes")
    return Experiment(config, origin, import_path)


def make_importable(folders: Iterable[str]) -> None:
    sys.path += [folder for folder in dict.fromkeys(folders) if folder not in sys.path]


def parse_override(text: str) -> Config:
    """`model.width=256` as nested keys. The value is YAML."""
    key, equals, value = text.removeprefix("--").partition("=")
    require(equals and key, f"'{text}' is not an override; write key=value, as in model.width=256")
    is_yaml = value[:1] in "[{'\"" or not any(mark in value for mark in (": ", " #", "\n", "%", "@", "*", "&", "!"))
    return nested(key, parse_yaml(f"value: {value}", f"override {key}")["value"] if is_yaml else value)


def nested(dotted_key: str, value: Any) -> Config:
    first, _, rest = dotted_key.partition(".")
    return {first: nested(rest, value) if rest else value}


def _read(path: Path, children: tuple[Path, ...], import_path: list[str], done: dict[Path, Config]) -> Config:
    if path.resolve() in children:
        raise VidcapError(f"cycle in extends: {' -> '.join(p.name for p in (*children, path))}")
    require(len(children) < MAX_DEPTH, f"{path}: extends goes deeper than the limit of {MAX_DEPTH}")
    if path.resolve() not in done:
        own = read_yaml(path)
        if not path.resolve().is_relative_to(SHIPPED.resolve()):
            import_path.append(str(path.parent.absolute()))
        make_importable(import_path)
        parents = own.pop("extends", None) or []
        parents = [parents] if isinstance(parents, str) else parents
        require(
            isinstance(parents, list) and all(isinstance(p, str) for p in parents),
            f"{path}: extends takes a name or a list of names",
        )
        config: Config = {}
        for parent in parents:
            inherited = _read(locate(parent, "experiment", beside=path), (*children, path.resolve()), import_path, done)
            config = merge(config, {k: v for k, v in inherited.items() if k not in ("name", "run_dir")})
        done[path.resolve()] = merge(config, _normalized(own, str(path)))
    return done[path.resolve()]


def _normalized(config: Config, origin: str) -> Config:
    """In LightningCLI's form: `model.width` is short for `model.init_args.width`, and `seed` for `seed_everything`."""
    config = {"seed_everything" if key == "seed" else key: value for key, value in config.items()}
    for key in config:
        if key not in TOP_KEYS:
            raise VidcapError(f"{origin}: {unknown('key', key, (*TOP_KEYS, 'extends', 'seed'))}")
    for key in (*CLASS_SECTIONS, "trainer", "wandb"):
        if key in CLASS_SECTIONS and isinstance(config.get(key), str):
            config[key] = {"class_path": config[key]}
        require(isinstance(config.get(key, {}), dict), f"{origin}: {key} must hold keys and values")
    for key in config.keys() & CLASS_SECTIONS:
        section = dict(config[key])
        config[key] = {"class_path": section.pop("class_path")} if "class_path" in section else {}
        arguments = section.pop("init_args", None) or {}
        require(isinstance(arguments, dict), f"{origin}: {key}.init_args must hold keys and values")
        config[key]["init_args"] = arguments | section
    return config


def merge(parent: Any, child: Any) -> Any:
    """Mappings merge by key; all else is replaced. A part of another `type` inherits no options."""
    if not isinstance(child, dict):
        return copy.deepcopy(child)
    if isinstance(parent, list) and child and all(str(key).isdigit() for key in child):
        require(max(map(int, child)) < len(parent), f"no item {max(map(int, child))} in {parent}")
        changes = {int(key): value for key, value in child.items()}
        return [merge(item, changes[index]) if index in changes else item for index, item in enumerate(parent)]
    if isinstance(parent, str):
        parent = {"type": parent} if not {"type", "class_path"} & child.keys() else {}
    if not isinstance(parent, dict) or child.get("type", parent.get("type")) != parent.get("type"):
        parent = {}
    if "class_path" in parent and child.get("class_path", parent["class_path"]) != parent["class_path"]:
        parent = parent | {"init_args": _accepted_by(child["class_path"], parent.get("init_args", {}))}
    return copy.deepcopy(parent) | {key: merge(parent.get(key), value) for key, value in child.items()}


def _accepted_by(class_path: str, arguments: Mapping[str, Any]) -> Config:
    from vidcap.core.parts import import_class, options_of

    options = options_of(import_class(class_path))
    return {name: value for name, value in arguments.items() if name in options}
