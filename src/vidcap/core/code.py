"""The source code that a run depends on: its hash, and whose it is. Nothing is imported to tell."""

import ast
import hashlib
import importlib.util
import re
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

import vidcap
from vidcap.core.parts import flattened

_ONLY_REPORTING = ("cli", "studies", "reports")  # the packages of vidcap that no run's result passes through
_VERSIONED = ("vidcap", "torch", "pytorch_lightning", "lightning")  # hashed whole, or in run.json by version
_LIBRARY_FOLDERS = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "platstdlib")]

# Where a config names a part. In Lightning's sections any value may name a class or a function.
_NAMES_CODE = re.compile(
    r"(trainer|optimizer|lr_scheduler)\..*|.*\.(class_path|type|masking|(encoders|decoders)\.\d+|features\.[^.]+)"
)
_KNOWN_CLASS = re.compile(r"(vidcap|pytorch_lightning|lightning\.pytorch|torch\.optim)(\.[a-z_]+){0,2}\.[A-Z]\w*")


def foreign_classes(config: Mapping[str, Any]) -> list[str]:
    """What a config would import from outside vidcap, Lightning and torch's optimisers."""
    named = [value for key, value in flattened(config).items() if _NAMES_CODE.fullmatch(key) and _is_class_path(value)]
    return sorted({path for path in named if not _KNOWN_CLASS.fullmatch(path)})


def code_digest(settings: Mapping[str, Any]) -> str:
    """Of vidcap, of the modules whose classes the settings name, and of the user's modules that those import."""
    files = _vidcap_files() | _users_files(settings)
    hashes = sorted(hashlib.sha256(file.read_bytes()).digest() for file in files)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


def _vidcap_files() -> set[Path]:
    package = Path(vidcap.__file__).parent
    files = {file for file in package.rglob("*.py") if file.relative_to(package).parts[0] not in _ONLY_REPORTING}
    data_modules = importlib.util.find_spec("vidcap.data_modules")  # beside the package in a checkout
    assert data_modules and data_modules.origin
    for pattern in ("*.py", "*.json"):
        files.update(Path(data_modules.origin).parent.rglob(pattern))
    return files


def _users_files(settings: Mapping[str, Any]) -> set[Path]:
    waiting = [value.rpartition(".")[0] for value in flattened(settings).values() if _is_class_path(value)]
    named_packages = {name.split(".")[0] for name in waiting}
    seen, files = set(), set()
    while waiting:
        name = waiting.pop()
        package = name.split(".")[0]
        if name in seen or package in _VERSIONED:
            continue
        seen.add(name)
        spec = _find(name)
        if not spec or not str(spec.origin).endswith(".py"):
            continue
        file = Path(str(spec.origin))
        if package in named_packages or not _is_installed(file):
            files.add(file)
            waiting += _imports(file, spec.parent)
            if spec.parent:
                waiting.append(name.rpartition(".")[0] or name)
    return files


def _is_class_path(value: Any) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[^\W\d]\w*(\.\w+)+", value))


def _is_installed(file: Path) -> bool:
    if {"site-packages", "dist-packages"} & set(file.parts):
        return True
    return any(file.resolve().is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def _find(name: str) -> ModuleSpec | None:
    """As `importlib.util.find_spec`, which would run the packages above the module."""
    parent, _, last = name.rpartition(".")
    if not parent:
        try:
            return importlib.util.find_spec(name)
        except ValueError:  # such as __main__, which has no spec
            return None
    above = _find(parent)
    if not above or not above.submodule_search_locations:
        return None
    spec = PathFinder.find_spec(last, list(above.submodule_search_locations))
    if spec:
        spec.name = name
    return spec


def _imports(file: Path, package: str | None) -> Iterator[str]:
    """The modules that a file may import, anywhere in it."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:
        return  # importing it says so
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".") if package else []):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
