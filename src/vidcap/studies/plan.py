"""A study file, as arms and seeds. Nothing here imports torch."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pydantic

from vidcap.core.errors import VidcapError, require, unknown
from vidcap.metrics import METRICS
from vidcap.runs.config import Config, merge, nested
from vidcap.runs.yaml_files import locate, read_yaml


class _Section(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True)


class ArmFile(_Section):
    set: dict[str, Any] = {}
    systems: list[str] = []  # more rows: decoder0, decoder1, ... or ensemble
    seed_offset: int = 0


class PaperFile(_Section):
    source: str = ""
    metrics: list[str] = []
    rows: dict[str, list[float | None]] = {}
    note: str = ""


class StudyFile(_Section):
    base: str
    arms: dict[str, ArmFile | None]
    seeds: list[int] = [0, 1, 2]
    set: dict[str, Any] = {}
    for_each: dict[str, list[Any]] = {}
    baseline: str | None = None
    only: list[str] | None = None
    share_warmup: bool = False
    analysis: Literal["consistency"] | None = None
    paper: PaperFile = PaperFile()


@dataclass
class Arm:
    name: str
    base: str
    overrides: list[Config]  # a value "@arm" stands for that arm's run with the same seed
    baseline: str
    systems: list[str]
    seed_offset: int


@dataclass
class Study:
    name: str
    path: Path
    file: StudyFile
    arms: list[Arm]

    def paper_scores(self, row: str) -> dict[str, float]:
        pairs = zip(self.file.paper.metrics, self.file.paper.rows.get(row, ()), strict=False)
        return {metric: value for metric, value in pairs if value is not None}


def load_study(name: str, overrides: Iterable[Config] = ()) -> Study:
    """Overrides of the study's own keys change it. All others go to every run, after its arm's settings."""
    path = locate(name, "study", "studies")
    content, for_runs = read_yaml(path), []
    base = str(content.get("base"))
    for override in overrides:
        if override.keys() <= StudyFile.model_fields.keys():
            content = merge(content, override)
        else:
            for_runs.append(override)
    file = _validated(content, path)
    if base.startswith("$") and file.base != base:  # pointed at one data set in place of several
        file.for_each.pop(base[1:], None)
    require(file.arms and file.seeds, f"{path}: needs at least one arm and one seed")
    require(len(set(file.seeds)) == len(file.seeds), f"{path}: seeds repeat")
    chosen = file.only or list(file.arms)
    for what, names, known in (
        ("arm", [*chosen, *filter(None, [file.baseline])], file.arms),
        ("metric", file.paper.metrics, METRICS),
    ):
        for each in (each for each in names if each not in known):
            raise VidcapError(f"{path}: {unknown(what, each, known)}")
    baseline = file.baseline if file.baseline in chosen else chosen[0]
    arms = []
    for values in itertools.product(*file.for_each.values()):
        variables = dict(zip(file.for_each, values, strict=True))
        suffix = "".join(f"_{_label(value)}" for value in values)
        for arm_name in (arm_name for arm_name in file.arms if arm_name in chosen):
            arm = file.arms[arm_name] or ArmFile()
            require(
                re.fullmatch(r"\w[\w.+-]*", arm_name + suffix), f"{path}: '{arm_name + suffix}' cannot name a folder"
            )
            settings = [nested(k, _filled(v, variables, suffix)) for k, v in (*file.set.items(), *arm.set.items())]
            base = _filled(file.base, variables, suffix)
            arms.append(
                Arm(arm_name + suffix, base, settings + for_runs, f"{baseline}{suffix}", arm.systems, arm.seed_offset)
            )
    return Study(path.stem, path, file, arms)


def _validated(content: dict[str, Any], path: Path) -> StudyFile:
    try:
        return StudyFile(**content)
    except TypeError as error:
        raise VidcapError(f"{path}: keys must be text") from error
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            sections: dict[int | str, type[_Section]] = {"arms": ArmFile, "paper": PaperFile}
            section = sections.get(first["loc"][0], StudyFile)
            raise VidcapError(f"{path}: {unknown('key', first['loc'][-1], section.model_fields)}") from None
        raise VidcapError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _label(value: Any) -> str:
    if isinstance(value, dict):
        return "+".join(map(_label, value.values()))
    return "+".join(map(_label, value)) if isinstance(value, list) else Path(str(value)).name


def _filled(value: Any, variables: dict[str, Any], suffix: str) -> Any:
    """With `$variable` or `$variable.0` replaced, and `@arm` made to mean the arm of this combination."""
    if isinstance(value, dict):
        return {key: _filled(item, variables, suffix) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, variables, suffix) for item in value]
    if isinstance(value, str) and (found := re.fullmatch(r"\$(\w+)(?:\.(\d+))?", value)):
        if found[1] not in variables:
            raise unknown("for_each variable", found[1], variables)
        return variables[found[1]][int(found[2])] if found[2] else variables[found[1]]
    return value + suffix if isinstance(value, str) and value.startswith("@") else value
