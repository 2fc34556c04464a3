"""Merging an experiment's file, the files that it extends and the command line's overrides into one config."""

import functools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vidcap.config.merging import Config, merge, nested, settled, with_init_args
from vidcap.config.yaml_files import MAX_DEPTH, SHIPPED, interpolate, locate, parse_yaml, read_yaml
from vidcap.core.parts import import_class, make_importable, options_of
from vidcap.core.run import Run
from vidcap.errors import VidcapError, require, unknown

CLASS_SECTIONS = ("model", "data")
OPTIMIZER_SECTIONS = ("optimizer", "lr_scheduler")
LIGHTNING_KEYS = ("seed_everything", *CLASS_SECTIONS, "trainer", *OPTIMIZER_SECTIONS)
RUN_KEYS = ("ckpt_path", "wandb", "run_dir", "checkpoint_minutes", "measures", "monitor")
TOP_KEYS = ("name", *LIGHTNING_KEYS, "stages", *RUN_KEYS)
IGNORED_KEYS = ("verbose", "weights_only", "return_predictions")  # LightningCLI's; accepted, and without effect
OPTIMIZER_KEYS = {"lr": "learning_rate", "weight_decay": "weight_decay"}  # with the model's name for each
PLATEAU = "pytorch_lightning.cli.ReduceLROnPlateau"  # torch's, with the `monitor` to follow
BEST_FOLDER = (SHIPPED / "best_folder.yaml").resolve()  # chooses its recipe; see recipes.py

# For each section, the module in which to look for a class that is named without its module.
_MODULES = {
    "model": "vidcap.methods",
    "data": "vidcap.data_modules",
    "optimizer": "torch.optim",
    "lr_scheduler": "torch.optim.lr_scheduler",
}


class Merged(NamedTuple):
    """A config whose layers have been merged, but whose values have not been checked."""

    config: Config
    origin: str  # the experiment's file, for messages
    import_path: list[str]  # the folders that may hold the user's own classes
    added_to_best_folder: Config | None = None  # if it is or extends `best_folder`, the settings from elsewhere


def merge_layers(
    layers: Iterable[str | Config],
    overrides: Iterable[Config] = (),
    beside: Path | None = None,
    best_folder: tuple[str, Config] | None = None,
) -> Merged:
    """Lay each layer over the one before, and then the overrides. A layer is a name, a file or a run's config.

    Args:
        best_folder: A preset and changes to it. They stand for `best_folder`, wherever a layer is or extends that.
    """
    layers, overrides = list(layers), list(overrides)
    import_path = [str(Path.cwd()), *([str(beside.parent.absolute())] if beside else [])]
    make_importable(import_path)
    read = {}
    if best_folder:
        preset, changes = best_folder
        config = _read(locate(preset, "experiment"), (), import_path, {})
        read[BEST_FOLDER] = merge(config, _normalized(changes, preset))
    config, origin = _layered(layers, overrides, beside, import_path, read)
    given = _layered(layers, overrides, beside, [], {BEST_FOLDER: {}})[0] if BEST_FOLDER in read else None
    return Merged(interpolate(config, origin), origin, import_path, given)


def _layered(
    layers: list[str | Config],
    overrides: list[Config],
    beside: Path | None,
    import_path: list[str],
    read: dict[Path, Config],
) -> tuple[Config, str]:
    """Return the merged config, not yet interpolated, and its last file. `read` caches the files' configs."""
    config: Config = {"name": "experiment", "seed_everything": 0}
    origin = "command line"
    for layer in layers:
        if isinstance(layer, str):
            path = locate(layer, "experiment", beside=beside)
            config, origin = merge(config | {"name": path.stem}, _read(path, (), import_path, read)), str(path)
        else:
            config = merge(config, _as_text(layer))
    _normalized(settled(functools.reduce(merge, map(_class_sections, overrides), {})), "override")  # refuses a conflict
    for override in overrides:
        config = merge(config, _normalized(override, "override"))
    return settled(config), origin


def stored_config(run: Run) -> Config:
    """Return a run's config, without the options that its classes no longer take. This imports the classes."""
    config, recorded = run.config, run.settings
    for section in CLASS_SECTIONS:
        known, options = options_of(import_class(config[section]["class_path"])), config[section]["init_args"]
        for name in options.keys() - known.keys():
            if f"{section}.{name}" in recorded:  # any other was typed into the file, and is reported as a mistake
                del options[name]
    return config


def _as_text(stored: Any) -> Any:
    """Escape each `${` in a stored config. The config was interpolated before it was written, so these are text."""
    if isinstance(stored, dict):
        return {key: _as_text(value) for key, value in stored.items()}
    if isinstance(stored, list):
        return [_as_text(value) for value in stored]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", stored) if isinstance(stored, str) else stored


def _class_sections(override: Config) -> Config:
    return {
        key: with_init_args(value) for key, value in override.items() if key in _MODULES and isinstance(value, dict)
    }


def parse_override(text: str) -> Config:
    """Parse an override such as `model.width=256` into nested keys. The value is read as YAML."""
    key, equals, value = text.removeprefix("--").partition("=")
    require(equals and key, f"'{text}' is not an override; write key=value, as in model.width=256")
    if _is_plain_text(value):
        return nested(key, value)
    return nested(key, parse_yaml(f"value: {value}", f"override {key}")["value"])


def _is_plain_text(value: str) -> bool:
    """Return whether YAML would misread a value: as a comment, an alias or a mapping, or 12:00:00 as 43200."""
    if value.startswith(("[", "{", "'", '"')):
        return False
    if re.fullmatch(r"\d+(:\d+)+", value):
        return True
    return any(mark in value for mark in (": ", " #", "\n", "%", "@", "*", "&", "!"))


def _read(path: Path, children: tuple[Path, ...], import_path: list[str], done: dict[Path, Config]) -> Config:
    """Read a file, and lay it over the files that it extends. `children` are the files that led to this one."""
    resolved = path.resolve()
    if resolved in children:
        raise VidcapError(f"cycle in extends: {' -> '.join(file.name for file in (*children, path))}")
    require(len(children) < MAX_DEPTH, f"{path}: extends goes deeper than the limit of {MAX_DEPTH}")
    if resolved in done:
        return done[resolved]

    if not resolved.is_relative_to(SHIPPED.resolve()):
        import_path.append(str(path.parent.absolute()))
    make_importable(import_path)
    run = Run(path.parent)
    own = _as_text(stored_config(run)) if path.name == "config.yaml" and run.exists else read_yaml(path)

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
    """Expand short forms: `seed` becomes `seed_everything`, and `model.width` and `stages` go to `model.init_args`."""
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
    if "stages" in config:
        config.setdefault("model", {"init_args": {}})["init_args"]["stages"] = config.pop("stages")
    return _with_one_learning_rate(config, origin)


def _with_one_learning_rate(config: Config, origin: str) -> Config:
    """Move `optimizer.lr` to `model.learning_rate`, and let a scheduler replace an inherited `model.schedule`."""
    optimizer, model = (
        (config.get("optimizer") or {}).get("init_args", {}),
        config.get("model", {}).get("init_args", {}),
    )
    moved = {"schedule": "constant"} if config.get("lr_scheduler") and "schedule" not in model else {}
    for theirs, ours in OPTIMIZER_KEYS.items():
        if theirs in optimizer:
            moved[ours] = optimizer.pop(theirs)
            require(
                model.get(ours, moved[ours]) == moved[ours],
                f"{origin}: optimizer.{theirs} and model.{ours} are one setting, and differ; give only one",
            )
    if config.get("optimizer") == {"init_args": {}}:
        del config["optimizer"]
    return merge(config, {"model": {"init_args": moved}}) if moved else config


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
