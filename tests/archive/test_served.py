import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.archive.test_job import read
from tests.helpers import noise_video
from tests.server import chatting
from vidcap.inference import VideoCaptioner

SMOL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


def test_an_answer_that_is_not_whole_is_a_failure_and_is_asked_for_again(vidcap, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    for index in range(6):
        noise_video(f"clips/{index}.mp4", index)
    answers = [
        503,
        "<think>Hm.</think> A cat\nsits.",
        ("A dog and", "length"),
        "",
        ("", "content_filter"),
        400,
        "Fine.",
    ]
    with chatting(lambda _: answers.pop(0) if answers else "Later.") as (address, requests):
        job = "caption", f"big@{address}", "clips", "--output", "out.jsonl", "--requests", 1, "--frames", 2
        assert "4 files have no caption" in vidcap(*job, fails=True)
        rows = read("out.jsonl")
        assert [row["caption"] for row in rows] == ["A cat sits.", None, None, None, None, "Fine."]
        assert [
            cause in row["error"] for cause, row in zip(["cut off", "empty", "refused", "400"], rows[1:5], strict=True)
        ] == [True] * 4
        assert rows[0]["confidence"] == 0.5 and "4 files captioned, 2 done" in vidcap(*job)
    assert [part["type"] for part in requests[0]["messages"][0]["content"]] == ["image_url", "image_url", "text"]
    assert requests[0]["authorization"] == "Bearer sk-secret"
    assert not any(b"sk-secret" in path.read_bytes() for path in Path().rglob("*") if path.is_file())


def test_several_requests_are_in_flight_and_frames_follow_the_rate():
    videos, waiting, most = [noise_video(f"{index}.mp4", index) for index in range(6)], [], []

    def answer(request):
        waiting.append(None)
        deadline = time.monotonic() + 10
        while len(waiting) < 6 and time.monotonic() < deadline:
            time.sleep(0.01)
        most.append(len(waiting))
        return f"{len(request['messages'][0]['content']) - 1} frames"

    with chatting(answer) as (address, _):
        assert VideoCaptioner(f"big@{address}", fps=20)(videos) == ["3 frames"] * 6 and min(most) == 6


def test_a_wrong_key_stops_the_job_and_is_not_shown(vidcap, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    with chatting(lambda _: 401) as (address, _):
        error = vidcap("caption", f"big@{address}", noise_video("a.mp4", 0), "--output", "out.csv", fails=True)
    assert "401" in error and "sk-secret" not in error and not read("out.csv")


@pytest.mark.slow
def test_transformers_own_server_captions_a_real_clip(real, vidcap):
    clip = real("msvd_part/YouTubeClips/-AwoiGR6c8M_10_14.mp4")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    serve = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--host=127.0.0.1", f"--port={port}"]
    with subprocess.Popen([*serve, "--dtype=float32", "--device=cpu"]) as server:
        try:
            while True:
                assert server.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            out = vidcap("caption", f"{SMOL}@http://127.0.0.1:{port}/v1", clip, "--frames", 1, "--json")
        finally:
            server.kill()
    assert any(word in json.loads(out)["caption"] for word in ("piano", "keyboard"))
