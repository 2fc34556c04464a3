import json
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from vidcap.errors import VidcapError
from vidcap.metrics.scoring import CocoMetrics, check_language, scoring_method
from vidcap.text.vocabulary import Subwords, Vocabulary
from vidcap.text.words import tokenize
from vidcap.trained import TrainedModel

words = st.text(st.characters(categories=["L", "M", "N", "S"]), min_size=1, max_size=6)
corpora = st.lists(st.lists(words, min_size=1, max_size=6).map(" ".join), min_size=1, max_size=5)


def tokenizers(captions, language="xx"):
    return Vocabulary.build(captions, language, 999, 1), Subwords.train(captions, language, 999, 60, 1)


@given(corpora)
def test_any_script_comes_back_but_for_case(captions):
    for tokenizer in tokenizers(captions):
        for caption in captions:
            assert tokenizer.decode(tokenizer.encode(caption)) == unicodedata.normalize("NFC", caption.lower())


@pytest.mark.parametrize(
    ("caption", "language", "expected"),
    [
        ("बच्चे पानी में खेलते हैं।", "hi", "बच्चे पानी में खेलते हैं"),
        ("وَلَدٌ يَجْرِي،", "ar", "وَلَدٌ يَجْرِي"),
        ("می\u200cخواهد", "fa", "می\u200cخواهد"),
        ("It's -7.5°C at 10:30, down 12% (from .5)!", "en", "it's -7.5°c at 10:30 down 12% from .5"),
        ("A T-shirt for $1,200 🎉. The end.3 left", "en", "a t-shirt for $1,200 🎉 the end 3 left"),
        ("零下-5度，他用iPhone X拍了3.5秒。", "zh", None),
    ],
)
def test_marks_and_numbers_survive(caption, language, expected):
    by_words, by_pieces = (tokenizer.decode(tokenizer.encode(caption)) for tokenizer in tokenizers([caption], language))
    if expected:
        assert by_words == by_pieces == expected
    else:
        assert by_words == by_pieces.replace("度 ", "度") == "零下-5度他用iphone x拍了3.5秒"


def test_the_first_rules_stay_as_released():
    assert tokenize("It's -5 or 3.5 ½", "en", 1) == ["it's", "5", "or", "3", "5", "1", "2"]


def test_subwords_are_the_same_each_time_and_spell_unseen_words():
    captions = ["the cat is running", "a dog is jumping", "the dogs run", "cats jump"] * 2
    first, second = (Subwords.train(captions, "en", 30, 40, 1) for _ in range(2))
    assert (first.words, first.merges) == (second.words, second.merges)
    tokens = first.encode("Catching dogs")
    assert first.decode(tokens) == "catching dogs" and len(tokens) < len("catching dogs")
    assert first.generated_words(tokens) == first.reference_words("Catching dogs") == ["catching", "dogs", "<end>"]


def test_japanese_is_scored_by_icus_words_and_gets_no_meteor():
    references = {"a": ["猫が庭で寝る。"], "b": ["犬が公園で走る"], "c": ["男性が歌う"]}
    captions = {"a": "猫が公園で寝る", "b": "犬が走る。", "c": "男性が歌う"}
    spaced = {"a": ["猫 が 庭 で 寝る"], "b": ["犬 が 公園 で 走る"], "c": ["男性 が 歌う"]}
    expected = Cider().compute_score(spaced, {"a": ["猫 が 公園 で 寝る"], "b": ["犬 が 走る"], "c": ["男性 が 歌う"]})[
        0
    ]
    scores = CocoMetrics(references, "ja").scores(captions)
    assert scores["CIDEr"] == pytest.approx(100 * expected) and "METEOR" not in scores
    assert "ICU" in scoring_method("ja") and scoring_method("en-GB") == scoring_method("en")
    for language in ("en", "zh", "japanese"):
        with pytest.raises(VidcapError, match="ISO 639"):
            check_language(list(captions.values()), language, "file")


@pytest.mark.parametrize(
    ("language", "caption", "options"),
    [("hi", "बिल्ली घास में दौड़ती है", []), ("ja", "猫が芝生の上を走っている", ["data.subwords=12"])],
)
def test_a_model_learns_captions_in_another_script(language, caption, options, example, vidcap):
    rows = [f"clip{index},{caption}" for index in range(11)]
    Path("clips/captions.csv").write_text("\n".join(["video,caption", *rows]), encoding="utf-8")
    arguments = ["run", "base.yaml", f"data.language={language}", "data.max_words=20", "trainer.max_epochs=3"]
    if options:
        assert "data.subwords" in vidcap(*arguments, fails=True)
    vidcap(*arguments, *options, "trainer.check_val_every_n_epoch=3", "run_dir=run")
    vidcap("export", "run", "model")
    assert json.loads(vidcap("caption", "model", "clips/clip11.mp4", "--json"))["caption"] == caption
    assert TrainedModel.load("model").data.tokenizer.get("version", 2) == 2


def test_lost_text_is_reported_and_two_clips_are_enough_for_consensus(example, vidcap):
    Path("clips/captions.csv").write_text(
        "video,caption,split\nclip0,x y z,train\nclip1,u,train\nclip2,x,val\nclip3,y,val"
    )
    options = [
        "data.max_words=2",
        "trainer.max_steps=1",
        "model.consensus=3",
        "data.language=de",
        "model.grounding=appearance",
    ]
    assert "model.grounding=null" in vidcap("run", "base.yaml", *options, fails=True)
    vidcap("run", "base.yaml", *options, "model.grounding=null", "run_dir=run")
    assert "1 of 2 training captions are cut to data.max_words" in vidcap.err
    assert vidcap("caption", "run", "clips/clip4.mp4").split("\t")[1].strip()
