import numpy as np
import pytest
from scipy import stats

from tests.studies.runs import REFERENCES
from vidcap.metrics import java
from vidcap.metrics.scoring import CocoMetrics
from vidcap.reports.statistics import difference

# One is a reference word for word, one has no match, and the others match by stem and by synonym too.
CAPTIONS = {"c0": "a dog runs in the rain", "c1": "a cat feeds", "c2": "the man keeps singing", "c3": "zebras"}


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
    scorer = CocoMetrics(REFERENCES)
    by_clip = {name: scorer.by_clip(CAPTIONS, name) for name in ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")}
    means = {metric: scores.mean() for metric, scores in by_clip.items()}
    assert means == pytest.approx(scorer.scores(CAPTIONS, ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")), abs=1e-9)


def test_meteors_pseudo_values_are_those_of_the_jar_run_without_each_clip():
    without = []
    for left_out in REFERENCES:
        kept = [clip for clip in REFERENCES if clip != left_out]
        without.append(100 * java.meteor([CAPTIONS[clip] for clip in kept], [REFERENCES[clip] for clip in kept]))

    found = CocoMetrics(REFERENCES).by_clip(CAPTIONS, "METEOR")
    assert found - found.mean() == pytest.approx(3 * (np.mean(without) - np.array(without)))


def test_a_table_needs_no_meteor_for_captions_that_a_run_has_scored(own_cache, monkeypatch):
    scorer = CocoMetrics(REFERENCES)
    scored = scorer.scores(CAPTIONS, ["METEOR"])["METEOR"]
    assert scorer.scores(CAPTIONS | {"c3": "a girl"}, ["METEOR"])["METEOR"] > scored

    monkeypatch.delattr(java, "_ask_meteor")
    assert scorer.by_clip(CAPTIONS, "METEOR").mean() == pytest.approx(scored)
