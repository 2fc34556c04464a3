"""A study's `for_each`: the combinations of its variables, and the labels that they add to the arms' names."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vidcap.errors import VidcapError, require, unknown

MAX_DETAIL = 20  # folders of a path that a label may show


@dataclass
class Combination:
    variables: dict[str, Any]
    suffix: str  # of each arm's name

    def fill(self, value: Any) -> Any:
        """With `$variable` or `$variable.0` replaced, and `@arm` made to mean the arm of this combination."""
        if isinstance(value, dict):
            return {key: self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if not isinstance(value, str):
            return value
        if value.startswith("@"):
            return value + self.suffix

        found = re.fullmatch(r"\$(\w+)(?:\.(\d+))?", value)
        if not found:
            return value
        name, index = found.groups()
        if name not in self.variables:
            raise unknown("for_each variable", name, self.variables)

        whole = self.variables[name]
        if index is None:
            return whole
        require(isinstance(whole, list) and int(index) < len(whole), f"{value}: {whole!r} has no item {index}")
        return whole[int(index)]


def combinations(for_each: dict[str, list[Any]]) -> list[Combination]:
    """Without variables there is one combination, with no suffix."""
    choices = []
    for name, values in for_each.items():
        require(values, f"for_each.{name} has no values")
        choices.append(list(zip(_labels(name, values), values, strict=True)))

    found = []
    for chosen in itertools.product(*choices):
        variables = {name: value for name, (_, value) in zip(for_each, chosen, strict=True)}
        found.append(Combination(variables, "".join(f"_{label}" for label, _ in chosen)))
    return found


def _labels(name: str, values: list[Any]) -> list[str]:
    """Short labels. Only those that would be the same grow, until they differ."""
    labels = [_label(value, detail=1) for value in values]
    for detail in range(2, MAX_DETAIL):
        counts = Counter(labels)
        if len(counts) == len(labels):
            return labels
        for index, value in enumerate(values):
            if counts[labels[index]] > 1:
                labels[index] = _label(value, detail)

    first, second, *_ = [value for value, label in zip(values, labels, strict=True) if labels.count(label) > 1]
    raise VidcapError(f"for_each.{name}: no label tells {first!r} from {second!r}; remove one, or make each an arm")


def _label(value: Any, detail: int) -> str:
    """The last `detail` parts of a path. Above a detail of 1, a mapping shows its keys too."""
    if isinstance(value, list):
        return "+".join(_label(item, detail) for item in value)
    if isinstance(value, dict) and detail == 1:
        return _label(list(value.values()), detail)
    if isinstance(value, dict):
        return "+".join(f"{key}-{_label(item, detail - 1)}" for key, item in value.items())

    path = Path(str(value))
    if detail == 1:
        return path.name
    return re.sub(r"[^\w.+-]", "-", "-".join(path.parts[-detail:]))
