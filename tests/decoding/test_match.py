import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tests.decoding.test_search import only, peaked, seeds
from tests.helpers import built, data_info, random_clips
from vidcap.decoding.beam import best_beams
from vidcap.decoding.ensemble import members_of
from vidcap.decoding.search import Search
from vidcap.errors import VidcapError
from vidcap.methods import Supervised


def grounded(seed):
    return built(Supervised, data_info(max_words=5), seed, grounding="x").captioner.eval()


def plain_match(grounding, features, tokens):
    """One caption's match with one clip's (N, D) features, word by word."""
    content = list(grounding.words.values())
    words = [grounding.directions[token] for token in set(tokens) if token in content]
    if not words:
        return 0.0
    clip = (F.normalize(features.float(), dim=-1) - grounding.centre).mean(0)
    usual_length = sum(grounding.directions[token].norm() for token in content) / len(content)
    return float(sum(words) @ clip / sum(words).norm() * usual_length)


@given(seeds, st.sampled_from([0.4, 3.0]), st.integers(1, 8))
def test_the_finished_beams_are_ranked_by_their_score_plus_their_match(seed, weight, count):
    captioner, clips = grounded(seed), random_clips(3, 1, seed)
    members = members_of(captioner, [0], clips)
    unranked, ranked = best_beams(members, 8, 0.7, 8), best_beams(members, 8, 0.7, count, weight)
    for features, before, after in zip(clips.features["x"][:, 0], unranked, ranked, strict=True):
        scores = {tuple(t): score + weight * plain_match(captioner.grounding, features, t) for t, score in before}
        assert [score for _, score in after] == pytest.approx(sorted(scores.values(), reverse=True)[:count], abs=1e-4)
        assert [score for _, score in after] == pytest.approx([scores[tuple(t)] for t, _ in after], abs=1e-4)


@given(seeds)
def test_a_matched_caption_does_not_depend_on_its_batch(seed):
    members, search = members_of(grounded(seed), [0], random_clips(5, 1, seed)), Search(6, 0.7, match_weight=2.0)
    assert search(members) == [search(only(members, clip))[0] for clip in range(5)]


def test_the_weight_changes_captions_is_stored_and_leads_the_n_best():
    members, search = members_of(grounded(0), [0], random_clips(20, 1)), Search(6, 0.7, match_weight=2.0)
    assert Search.from_state(search.state())(members) == search(members) != replace(search, match_weight=0)(members)
    assert [ranking[0][0] for ranking in search.n_best(members, 3)] == search(members)


def test_a_model_without_grounding_is_unaffected():
    members = members_of(peaked(0), [0], random_clips(20, 1))
    assert Search(6, 0.7, match_weight=2.0)(members) == Search(6, 0.7)(members)


@pytest.mark.parametrize("weight", [-0.1, math.inf, math.nan])
def test_a_weight_out_of_range_is_refused(weight):
    with pytest.raises(VidcapError, match="match_weight"):
        Search(3, 1.0, match_weight=weight)
