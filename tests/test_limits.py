"""Past a limit, a reader refuses within a small memory cap."""

import gzip
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers import command, grey_frames, write_video
from tests.runs.test_config import BOMB, DOUBLING

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to cover mapped memory"),
]


def refusal(arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20))

    done = subprocess.run(arguments, capture_output=True, text=True, preexec_fn=cap, timeout=120)
    assert done.returncode == 1
    return done.stderr


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each thread's buffer counts against the cap


@pytest.mark.parametrize(
    "text", [BOMB, DOUBLING, "a: " + "{a: " * 100000], ids=["aliases", "interpolations", "nesting"]
)
def test_a_config_bomb(text):
    Path("bomb.yaml").write_text(text)
    assert "the limit of" in refusal(command("run", "bomb.yaml"))


def test_a_huge_caption_file_and_a_huge_caption():
    with Path("huge.json").open("wb") as file:
        file.truncate(2 << 30)
    with zipfile.ZipFile("long.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("long.json", '{"a": "' + "x " * 5_000_000 + '"}')
    Path("huge.json.gz").write_bytes(gzip.compress(bytes(1 << 20)) * 1100)
    for name in ("huge.json", "long.zip", "huge.json.gz"):
        assert "the limit of" in refusal(command("score", name, "--references", name))


def test_a_huge_frame():
    write_video("huge.mkv", grey_frames(1, 12000, 12000), "ffv1", "gray")
    script = "import pathlib, vidcap.video.reader as r; r.read_frames(pathlib.Path('huge.mkv'), 16)"
    assert "over the limit of 8192" in refusal([sys.executable, "-c", script])
