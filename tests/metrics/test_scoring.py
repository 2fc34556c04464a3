import json
import stat
from pathlib import Path

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from tests.helpers import in_subprocess
from vidcap.errors import VidcapError
from vidcap.metrics import java
from vidcap.metrics.caption_scores import CaptionScores
from vidcap.metrics.cider import CiderD
from vidcap.metrics.scoring import CocoMetrics

REFERENCES = {
    "a": ["A man is slicing an onion.", "Someone cuts onions"],
    "b": ["The dog's running (fast)!", "a dog runs in a park"],
    "c": ["A woman plays the violin", "a lady is playing music"],
}
CAPTIONS = {"a": "a man cuts an onion", "b": "a dog is running", "c": "a woman is playing the violin"}


def write(name, value):
    Path(name).write_text(json.dumps(value))
    return name


def coco(captions):
    return [{"image_id": clip, "caption": caption} for clip, caption in captions]


@pytest.mark.parametrize(
    ("predictions", "references", "published"),
    [
        ("msvd_scn.txt", "msvd/sents_test_lc_nopunc.txt", "51.1 33.5 70.6 77.7"),
        ("msvd_nacf.json", "msvd/sents_test_lc_nopunc.txt", "55.62 36.25 73.86 96.30"),
        ("msrvtt_nacf.json", "msrvtt/test_videodatainfo.json.zip", "42.03 28.73 62.20 51.43"),
        ("msrvtt_arb.json", "msrvtt/test_videodatainfo.json.zip", "40.56 28.67 60.59 49.08"),
    ],
)
@pytest.mark.slow
def test_published_scores(predictions, references, published, real, vidcap):
    flags = ["--json", "--by-line"] if predictions.endswith(".txt") else ["--json"]
    scores = json.loads(vidcap("score", real(f"predictions/{predictions}"), "--references", real(references), *flags))
    digits = len(published.split()[0]) - 3
    assert " ".join(f"{scores[m]:.{digits}f}" for m in ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")) == published


sentences = st.lists(st.sampled_from("abcde"), max_size=9)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=4)), min_size=2, max_size=6))
def test_fast_cider_equals_pycocoevalcap(clips):
    clips = [*clips, (["a"], [["z"]])]  # pycocoevalcap fails if no reference has a word
    references = {i: [" ".join(words) for words in others] for i, (_, others) in enumerate(clips)}
    _, expected = Cider().compute_score(references, {i: [" ".join(words)] for i, (words, _) in enumerate(clips)})
    ours = CiderD([others for _, others in clips])([words for words, _ in clips])
    np.testing.assert_allclose(ours, expected, atol=1e-9)


def test_the_metric_counts_a_repeated_clip_once():
    metric = CaptionScores(fast_cider=True)
    for ids in (["a", "b"], ["c", "a"]):
        metric.update(ids, [CAPTIONS[i] for i in ids], [REFERENCES[i] for i in ids])
    assert {k: v.item() for k, v in metric.compute().items()} == pytest.approx(CocoMetrics(REFERENCES).scores(CAPTIONS))


@pytest.mark.parametrize("odd", ["x\ny", "x\ry", "x\u2028y", "x\vy\fz\x85w", "x ||| y", "😀", "", "...", "x\x1cy"])
def test_an_odd_caption_moves_no_other_clips_score(odd):
    scorer = CocoMetrics(REFERENCES)
    assert scorer.tokenize([*(CAPTIONS | {"a": odd}).values()])[1:] == [
        "a dog is running",
        "a woman is playing the violin",
    ]
    assert scorer.scores(CAPTIONS | {"a": odd})["METEOR"] < scorer.scores(CAPTIONS)["METEOR"]


def test_chinese_scores_the_same_with_and_without_spaces(vidcap):
    references = write("r.json", {"a": ["一个男人在切洋葱。"], "b": ["一只狗在公园里奔跑"], "c": ["女人在拉小提琴"]})
    captions = {"a": "一个 男人 在 切 菜", "b": "一只狗 在 奔 跑", "c": "女人 在 唱歌"}
    arguments = ("--references", references, "--language", "zh", "--json")
    spaced = json.loads(vidcap("score", write("p.json", captions), *arguments))
    joined = json.loads(
        vidcap("score", write("q.json", {k: v.replace(" ", "") for k, v in captions.items()}), *arguments)
    )
    assert spaced == joined and spaced["CIDEr"] > 0 and "jieba" in spaced["scoring"]
    assert "choose 'zh'" in vidcap("score", "p.json", "--references", references, fails=True)


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ("ab", "no prediction for 1 clips (c)"),
        ("abcd", "no reference for 1 clips (d)"),
        ("abca", "more than one prediction for a"),
        ("xy", "share no clip"),
    ],
)
def test_missing_extra_and_repeated_ids_are_refused(ids, message, vidcap):
    predictions = write("p.json", coco((clip, "a dog") for clip in ids))
    assert message in vidcap("score", predictions, "--references", write("r.json", REFERENCES), fails=True)


def test_a_partial_score_states_its_coverage_and_one_clip_has_no_cider(vidcap):
    output = vidcap(
        "score", write("p.json", coco([("a", "a man")])), "--references", write("r.json", REFERENCES), "--partial"
    )
    assert "1 of 3" in output and "CIDEr is left out" in output


def test_a_german_locale_changes_nothing(monkeypatch):
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    for name in ("JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS"):
        monkeypatch.setenv(name, "-Duser.language=de -Duser.country=DE")
    output = in_subprocess("score", write("p.json", CAPTIONS), "--references", write("r.json", REFERENCES), "--json")
    monkeypatch.undo()
    assert json.loads(output.stdout)["METEOR"] == CocoMetrics(REFERENCES).scores(CAPTIONS)["METEOR"]


@pytest.mark.parametrize(
    ("script", "message"),
    [(None, "cannot start Java"), ("exec sleep 600", "no answer"), ("echo oops >&2", "stopped early: oops")],
)
def test_a_broken_java_gives_a_timely_error_and_leaves_no_child(script, message, tmp_path, monkeypatch):
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(stat.S_IRWXU)
    monkeypatch.setenv("VIDCAP_JAVA", str(tmp_path / "java"))
    monkeypatch.setattr(java, "TIMEOUT_SECONDS", 1)
    java.stop_meteor()
    before = set(psutil.Process().children())
    for call in (lambda: java.ptb_tokenize(("not cached",)), lambda: java.meteor(["a"], [["a"]])):
        with pytest.raises(VidcapError, match=message):
            call()
    assert set(psutil.Process().children()) <= before
