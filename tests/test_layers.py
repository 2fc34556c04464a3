"""Imports point one way, inside functions too."""

import ast

from tests.helpers import REPOSITORY

# Each may import those after it. See docs/architecture.md.
LAYERS = [
    *("__main__", "__init__", "cli", "api", "inference", "archive", "studies", "reports", "runs", "config"),
    *("methods", "data_modules", "evaluation", "trained", "decoding", "models", "features", "metrics", "readers"),
    *("losses", "text", "video", "core", "errors"),
]
KNOW_LIGHTNING = {"config", "runs", "methods", "data_modules"}


def imports():
    """Each file with its layer, and each module that it imports."""
    for root in (REPOSITORY / "src/vidcap", REPOSITORY / "data_modules"):
        for path in root.rglob("*.py"):
            layer = "data_modules" if root.name == "data_modules" else path.relative_to(root).parts[0]
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                    yield from ((path, layer.removesuffix(".py"), prefix + alias.name) for alias in node.names)


def test_imports_point_down():
    upward = []
    for path, layer, module in imports():
        package, target, *_ = [*module.split("."), ""]
        if package == "vidcap" and target in LAYERS and LAYERS.index(target) < LAYERS.index(layer):
            upward.append(f"{path.relative_to(REPOSITORY)}: {module}")
    assert not upward


def test_few_layers_know_lightning():
    assert {layer for _, layer, module in imports() if module.startswith("pytorch_lightning")} == KNOW_LIGHTNING
