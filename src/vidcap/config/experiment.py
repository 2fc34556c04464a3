"""An experiment's settings, resolved and checked once. Lightning is imported only after the files have been read."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vidcap.config.layers import CLASS_SECTIONS, OPTIMIZER_SECTIONS, Merged, merge_layers
from vidcap.config.merging import Config, as_list, with_init_args
from vidcap.core.files import data_dir, without_login
from vidcap.core.parts import check_options, flattened, import_class, options_of
from vidcap.core.settings import Settings, places_of, settings_of
from vidcap.errors import VidcapError, require, unknown
from vidcap.evaluation.scorer import parse_measures
from vidcap.metrics import METRICS

MONITORS = ("auto", "perplexity", "last", *METRICS)
TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "log_every_n_steps": 20}
WANDB_KEYS = ("project", "entity", "group", "job_type", "tags", "mode", "log_model", "log_captions")
WANDB_MODES = ("online", "offline", "disabled")
# The modules in which to look for a callback or logger that is named without its module.
_TRAINER_MODULES = {"callbacks": "pytorch_lightning.callbacks", "logger": "pytorch_lightning.loggers"}


@dataclass(frozen=True)
class Experiment:
    """A checked experiment. `load_experiment` makes one from files and overrides."""

    config: Config  # with every option of the model and the data written out
    origin: str  # the experiment's file, for messages
    import_path: list[str]  # the folders that may hold the user's own classes
    defaults: frozenset[str] = frozenset()  # the settings that are at their defaults
    trusted: bool = True  # False if it is the config of someone else's run
    recipe: str | None = None  # which recipe `best_folder` chose, and why

    @property
    def name(self) -> str:
        return self.config["name"]

    @property
    def seed(self) -> int:
        return self.config["seed_everything"]

    @property
    def settings(self) -> Settings:
        return settings_of(self.config)

    @property
    def places(self) -> dict[str, str]:
        """The absolute path of each input that the settings name, as seen from the working directory."""
        return places_of(self.settings, Path.cwd(), data_dir() / getattr(self.class_of("data"), "folder_name", ""))

    def class_of(self, section: str) -> type:
        return import_class(self.config[section]["class_path"])

    def options(self, section: str) -> dict[str, Any]:
        return self.config[section]["init_args"]

    @property
    def trusts_models(self) -> bool:
        """Whether `model.trust` lets other people's models run code of their own."""
        return bool(self.options("model").get("trust"))

    def with_config(self, **values: Any) -> "Experiment":
        """Return a copy with other values for top-level keys, such as `run_dir`."""
        return replace(self, config=self.config | values)

    def with_model_options(self, settings: Settings) -> "Experiment":
        """Return a copy with other options of the model, which are named as in `model.beam_size`."""
        options = self.options("model") | {key.removeprefix("model."): value for key, value in settings.items()}
        return self.with_config(model=self.config["model"] | {"init_args": options})


def load_experiment(
    layers: Iterable[str | Config], overrides: Iterable[Config] = (), beside: Path | None = None
) -> Experiment:
    """Merge layers and overrides, and refuse unknown keys and wrong types. A layer is a name, a file or a config."""
    layers, overrides = list(layers), list(overrides)
    merged = merge_layers(layers, overrides, beside)
    experiment = _checked(merged)
    if merged.added_to_best_folder is None:
        return experiment
    from vidcap.config.recipes import choose_recipe

    choice = choose_recipe(experiment.config, merged.added_to_best_folder)
    merged = merge_layers(layers, overrides, beside, (choice.preset, choice.changes))
    return replace(_checked(merged), recipe=str(choice))


def _checked(merged: Merged) -> Experiment:
    try:
        _refuse_credentials(merged.config)
        _check_plain_values(merged.config)
        return _resolved(merged)
    except VidcapError as error:
        raise VidcapError(f"{merged.origin}: {error}") from None


def base_classes(config: Config) -> tuple[type, type]:
    """Return the base classes of the model and the data. Only the scene-graph classifiers make no captions."""
    from vidcap.data_modules import CaptionDataModule, VisualGenome
    from vidcap.methods import CaptionModule, SceneGraphClassifiers

    path = config.get("model", {}).get("class_path")
    if isinstance(path, str) and issubclass(import_class(path), SceneGraphClassifiers):
        return SceneGraphClassifiers, VisualGenome
    return CaptionModule, CaptionDataModule


def _refuse_credentials(config: Config) -> None:
    """Keep passwords out of the config, which is written to the run's folder and sent to W&B."""
    from vidcap.models.served_address import refuse_credentials

    refuse_credentials(config)
    for key, value in flattened(config).items():
        require(
            not (key.endswith(".url") and isinstance(value, str) and without_login(value) != value),
            f"{key} holds a login or a query string, which would be written to the run's files; "
            "download the data yourself, and name its folder with data.root",
        )


def _check_plain_values(config: Config) -> None:
    seed, name, minutes = config["seed_everything"], config["name"], config.get("checkpoint_minutes", 0)
    require(type(seed) is int and 0 <= seed < 1 << 32, f"the seed is {seed!r}, not a whole number from 0")
    require(isinstance(name, str) and name, f"name is {name!r}, not text")
    require(type(minutes) in (int, float), f"checkpoint_minutes is {minutes!r}, not a number")
    measures = config.get("measures") or []
    are_names = isinstance(measures, list) and all(isinstance(each, str) for each in measures)
    require(are_names, "measures takes a list, as in [BERTScore, CLIPScore]")
    parse_measures(measures)
    for key in ("run_dir", "ckpt_path"):
        require(isinstance(config.get(key) or "", str), f"{key} is not text; put it in quotes")
    for key, value in config.get("wandb", {}).items():
        if key not in WANDB_KEYS:
            raise unknown("key of wandb", key, WANDB_KEYS)
        if key == "mode" and value not in (None, *WANDB_MODES):
            raise unknown("wandb.mode", value, WANDB_MODES)
        require(isinstance(value, bool) or not key.startswith("log_"), f"wandb.{key} is {value!r}, not true or false")


def _resolved(merged: Merged) -> Experiment:
    """Check each section against its class, and write out the defaults of the model and the data."""
    config = dict(merged.config)
    config["monitor"] = str(config.get("monitor") or "auto").removeprefix("val/")
    if config["monitor"] not in MONITORS:
        raise unknown("monitor", config["monitor"], MONITORS)
    defaults = {"monitor"} if config["monitor"] == "auto" else set()

    for section, base in zip(CLASS_SECTIONS, base_classes(config), strict=True):
        path = config.get(section, {}).get("class_path")
        require(isinstance(path, str), f"{section}.class_path is not set; extend an experiment, or name a class")
        cls = import_class(path)
        require(issubclass(cls, base), f"{section}.class_path {path} must derive from {base.__name__}")
        values = check_options(cls, config[section]["init_args"], section)
        config[section] = {"class_path": path, "init_args": values}
        defaults |= {f"{section}.{key}" for key, option in options_of(cls).items() if values[key] == option.default}

    for section, example in zip(OPTIMIZER_SECTIONS, ("AdamW", "StepLR"), strict=True):
        if config.get(section):
            require("class_path" in config[section], f"{section} needs a class, as in {section}={example}")
            config[section] = _checked_class(config[section], section)
    config["trainer"] = _trainer(config.get("trainer", {}))
    return Experiment(config, merged.origin, merged.import_path, frozenset(defaults))


def _trainer(given: Config) -> Config:
    """Drop the trainer's arguments that are at their defaults, and write each class in LightningCLI's form."""
    from pytorch_lightning import Trainer

    defaults = {key: option.default for key, option in options_of(Trainer).items()} | TRAINER_DEFAULTS
    trainer = {}
    for key, value in given.items():
        if key not in defaults:
            raise unknown("key of trainer", key, defaults)
        if key in ("callbacks", "plugins", "logger") and as_list(value):
            value = [_trainer_class(item, key) for item in as_list(value)]
        elif key in ("strategy", "profiler") and isinstance(value, dict):
            value = _trainer_class(value, key)
        if (value, type(value)) != (defaults[key], type(defaults[key])):
            trainer[key] = value
    return trainer


def _trainer_class(item: Any, key: str) -> Config:
    spec = with_init_args(item) if isinstance(item, dict) else {"class_path": item}
    path = spec.get("class_path")
    if not isinstance(path, str):
        raise VidcapError(f"trainer: {item} names no class; name it first, as in trainer.callbacks+=EarlyStopping")
    path = path.replace("lightning.pytorch.", "pytorch_lightning.")  # Lightning's manual uses its other name
    if "." not in path and key in _TRAINER_MODULES:
        path = f"{_TRAINER_MODULES[key]}.{path}"
    spec = spec | {"class_path": path}
    return _checked_class(spec, f"trainer.{key}") if "." in path else spec


def _checked_class(spec: Config, what: str) -> Config:
    """Check a class's argument names. If it monitors a caption score, default its `mode` to `max`."""
    parameters, arguments = inspect.signature(import_class(spec["class_path"])).parameters, spec.get("init_args") or {}
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for key in arguments:
        if key not in parameters and not takes_any:
            raise unknown(f"key of {what}", key, parameters)
    if str(arguments.get("monitor")).rpartition("/")[2] in METRICS and ("mode" in parameters or takes_any):
        arguments = {"mode": "max"} | arguments
    return spec | {"init_args": arguments}
