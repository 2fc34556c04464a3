import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from vidcap.metrics.by_clip import ClipScorer
from vidcap.metrics.scoring import Scorer
from vidcap.studies.statistics import difference

REFERENCES = {f"c{i}": [f"a {a} is {b} in the {c} today", f"the {a} keeps {b}"] for i, (a, b, c) in enumerate(
    [("dog", "running", "park"), ("cat", "eating", "house"), ("man", "singing", "rain"), ("girl", "dancing", "street")]
)}  # fmt: skip


def coverage(seeds, seed_spread, same_seeds, trials=1500, clips=100):
    """Of zero, for two equal systems with skewed scores, their own strengths on each clip, and lucky seeds."""
    random, covered = np.random.default_rng(0), 0
    for _ in range(trials):
        difficulty = random.exponential(40, clips)
        first, second = (
            difficulty * (1 + random.normal(0, 0.3, clips) + random.normal(0, 0.5, (seeds, clips)))
            + random.normal(0, seed_spread, (seeds, 1))
            for _ in range(2)
        )
        covered += not difference(first, second, same_seeds).conclusive
    return covered / trials


@pytest.mark.parametrize("same_seeds", [True, False])
@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (3, 0), (3, 3), (3, 10), (5, 3)])
def test_the_interval_covers_zero_for_equal_systems(seeds, seed_spread, same_seeds):
    assert 0.92 < coverage(seeds, seed_spread, same_seeds) < 0.99


def test_with_one_seed_it_is_the_paired_t_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 1, 30))
    found = difference(first + 2, second, same_seeds=True)
    assert (found.low, found.high) == pytest.approx(
        tuple(stats.ttest_rel(first[0] + 2, second[0]).confidence_interval())
    )
    assert found.conclusive


def test_clip_scores_average_to_pycocoevalcaps():
    captions = {"c0": "a dog is running in the rain", "c1": "a cat is", "c2": "the man keeps singing", "c3": "a boy"}
    scorer = Scorer(REFERENCES)
    by_clip = ClipScorer(scorer)(captions)
    assert {metric: scores.mean() for metric, scores in by_clip.items()} == pytest.approx(
        scorer.scores(captions, by_clip)
    )


def test_compare_takes_prediction_files_and_keeps_text_as_text(vidcap):
    Path("references.json").write_text(json.dumps(REFERENCES))
    Path("good.json").write_text(json.dumps({clip: texts[0] for clip, texts in REFERENCES.items()}))
    Path("=1+1_&.json").write_text(json.dumps(dict.fromkeys(REFERENCES, "<script>alert(1)</script>")))
    Path("short.json").write_text(json.dumps({"c0": "a dog", "c1": "a cat"}))
    arguments = ["--references", "references.json", "--output", "out"]
    assert "With one seed" in vidcap("compare", "good.json", "=1+1_&.json", *arguments)
    *_, last = csv.DictReader(io.StringIO(Path("out/table.csv").read_text()))
    assert (last["system"], last["metric"]) == ("'=1+1_&", "CIDEr") and float(last["high"]) < 0
    assert r"=1+1\_\&" in Path("out/table.tex").read_text()
    page = Path("out/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and 'src="http' not in page
    assert "no prediction for 2 clips" in vidcap("compare", "good.json", "short.json", *arguments, fails=True)
    assert vidcap("compare", "good.json", "short.json", *arguments, "--partial").count("2 of 4") == 2
