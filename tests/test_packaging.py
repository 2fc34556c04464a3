import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.helpers import REPOSITORY, TINY, load

FOLDERS = {"src/vidcap": "vidcap", "data_modules": "vidcap/data_modules", "experiments": "vidcap/experiments"}


def test_the_wheel_holds_the_whole_tree_and_runs_the_demo_unchanged(tmp_path):
    for name in (*FOLDERS, "setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        copy = shutil.copytree if name in FOLDERS else shutil.copy
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        copy(REPOSITORY / name, tmp_path / "tree" / name)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", ".", "tree"], check=True, capture_output=True
    )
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
    assert load("run/results.json")["val"]["clips"] == 7 and files("site") == before  # so a read-only install works
