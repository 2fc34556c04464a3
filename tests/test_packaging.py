import configparser
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.helpers import REPOSITORY, TINY, load

FOLDERS = {"src/vidcap": "vidcap", "data_modules": "vidcap/data_modules", "experiments": "vidcap/experiments"}


@pytest.mark.slow
def test_the_wheel_holds_the_whole_tree_and_runs_the_demo_unchanged(tmp_path):
    for name in (*FOLDERS, "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        copy = shutil.copytree if name in FOLDERS else shutil.copy
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        copy(REPOSITORY / name, tmp_path / "tree" / name)

    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", ".", "tree"]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall("site")

    def files(folder):
        return {p.relative_to(folder) for p in Path(folder).rglob("*") if p.is_file() and "__pycache__" not in p.parts}

    expected = {Path(inside, file) for folder, inside in FOLDERS.items() for file in files(REPOSITORY / folder)}
    assert {Path("vidcap", file) for file in files("site/vidcap")} == expected

    before = files("site")
    script = (
        "import sys, vidcap.cli, vidcap.data_modules as d; assert '/site/' in d.__file__; sys.exit(vidcap.cli.main())"
    )
    arguments = ["run", "supervised_demo", *TINY, "run_dir=run", "--no-test"]
    subprocess.run(
        [sys.executable, "-c", script, *arguments], env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True
    )
    assert load("run/results.json")["val"]["clips"] == 7
    assert files("site") == before  # so a read-only install works


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.14", "3.15"])
def test_every_dependency_has_one_pin_that_it_allows(python):
    def applying(lines):
        environment = {"python_version": python, "python_full_version": f"{python}.4"}
        parsed = [Requirement(line) for line in lines.splitlines() if line and not line.startswith("#")]
        return [each for each in parsed if each.marker is None or each.marker.evaluate(environment)]

    setup = configparser.ConfigParser()
    setup.read(REPOSITORY / "setup.cfg")
    pins = applying((REPOSITORY / "constraints.txt").read_text())
    for required in applying(setup["options"]["install_requires"]):
        versions = [str(pin.specifier).removeprefix("==") for pin in pins if pin.name == required.name]
        assert len(versions) == 1, f"{required.name} is not pinned; run `make constraints`"
        assert versions[0] in required.specifier


@pytest.mark.parametrize("installed", [[], ["torch==2.12.0+cu126"]])
def test_make_install_keeps_a_torch_that_is_there(installed, tmp_path):
    """The environment's Python is a script that lists the packages, and installs nothing."""
    python = tmp_path / "env/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text("\n".join(["#!/bin/sh", *(f"echo {line}" for line in ["torchmetrics==1.0", *installed])]))
    python.chmod(0o755)
    subprocess.run(["make", "-C", REPOSITORY, "install", f"VENV={tmp_path / 'env'}"], check=True, capture_output=True)

    shipped = (REPOSITORY / "constraints.txt").read_text().splitlines()
    our_torch = [line for line in shipped if line.startswith(("torch==", "torchvision=="))]
    used = (tmp_path / "env/.vidcap-constraints.txt").read_text().splitlines()
    assert set(used) == set(shipped) - set(our_torch) | set(installed or our_torch)
