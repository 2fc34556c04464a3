import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import kendalltau
from transformers import pipeline

import vidcap as api
from tests.helpers import load
from tests.server import chatting
from vidcap.errors import VidcapError
from vidcap.evaluation import facts
from vidcap.evaluation.scorer import Scorer

REFERENCE = (
    "A woman in a red coat walks her dog through a snowy park. The dog chases a ball, and it jumps into a pond. "
    "Tall trees stand in the background. The sky is grey and the light is dim. At the end the woman laughs."
)


def test_statements_are_sentences_and_their_clauses():
    text = "In the park, a tall, thin man runs while his dog barks loudly. It rains! salt and pepper"
    expected = ["In the park.", "A tall, thin man runs.", "His dog barks loudly.", "It rains!", "Salt and pepper."]
    assert facts.statements(text) == expected


def test_precision_and_recall_are_those_of_the_models_own_pipeline():
    judge = pipeline("text-classification", facts.MODELS["en"], top_k=None, device="cpu")

    def entails(text, statement):
        return next(e["score"] for e in judge({"text": text, "text_pair": statement}) if e["label"] == "entailment")

    references, ours = ["A dog runs on grass.", "An animal plays. It is sunny."], ["A dog plays.", "A man sings."]
    sentences = [references[0], "An animal plays.", "It is sunny."]
    precision = np.mean([max(entails(sentence, each) for sentence in sentences) for each in ours])
    theirs = [max(entails(each, sentence) for each in ours) for sentence in sentences]
    recall = np.mean([theirs[0], np.mean(theirs[1:])])
    scorer = Scorer({"a": references, "b": ["A cat."]}, measures=["Facts"])
    scores = scorer.by_clip([{"a": " ".join(ours), "b": ""}])
    expected = {"Facts": 2 / (1 / precision + 1 / recall), "Facts-P": precision, "Facts-R": recall}
    assert {name: values[0].tolist() for name, values in scores.items()} == {
        name: [pytest.approx(100 * value, abs=0.01), 0] for name, value in expected.items()
    }


def test_a_text_past_the_models_length_is_read_to_its_end():
    filler = "".join(f"Wall {number} is plain and white. " for number in range(100))
    said, unsaid = (
        api.score([filler + end], ["A dog barks."], measures=["Facts"])["Facts-R"] for end in ("A dog barks.", "")
    )
    assert said > 50 > unsaid


def test_one_sentence_past_the_models_length_is_refused():
    with pytest.raises(VidcapError, match="limit of 512 tokens"):
        api.score(["a dog barks"], ["plain white walls " * 200 + "a dog barks"], measures=["Facts"])


def test_paragraphs_are_led_by_facts_and_the_page_has_the_faulty_statements(vidcap):
    caption = "A woman walks her dog through a snowy park. A man plays the guitar."
    references = {"a": [REFERENCE], "b": [REFERENCE.replace("dog", "goat")]}
    Path("references.json").write_text(json.dumps(references))
    Path("ours.json").write_text(json.dumps(dict.fromkeys(references, caption)))
    assert vidcap("score", "ours.json", "--references", "references.json").split()[0] == "Facts"
    vidcap("analyse", "ours.json", "--references", "references.json", "--output", "page")
    statements = load("page/analysis.json")["clips"][0]["statements"]
    assert statements["invented"] == ["A man plays the guitar."] and "The dog chases a ball." in statements["missed"]
    assert "The dog chases a ball." in Path("page/analysis.html").read_text()


def test_a_chat_model_can_judge_and_is_asked_once():
    def answer(request):
        text, statement = request["messages"][0]["content"][0]["text"].split("A statement:")
        return "**Yes**." if statement.split("\n")[1] in text else "No"

    with chatting(answer) as (address, requests):
        for _ in range(2):
            scores = api.score(["A dog runs. It barks."], ["A dog runs."], measures=[f"Facts=judge@{address}"])
    assert (scores["Facts-P"], scores["Facts-R"], len(requests)) == (50, 100, 3)


@pytest.mark.parametrize("name", ["ratings.json", "ratings.csv"])
def test_agreement_with_ratings_is_kendalls_tau(vidcap, name):
    words, marks = (
        ["a", "man", "is", "slicing", "an", "onion", "in", "his", "small", "kitchen", "at", "night"],
        [1, 2, 1, 3, 2, 4, 3, 5, 4, 4, 5, 5],
    )
    rows = {
        f"v{n}": {"candidate": " ".join(words[: n + 1]), "ref": " ".join(words), "rating": marks[n]} for n in range(12)
    }
    lines = ["Candidate,Ref,Rating", *(",".join(map(str, row.values())) for row in rows.values())]
    Path(name).write_text(json.dumps(rows) if name.endswith("json") else "\n".join(lines))
    found = json.loads(vidcap("score", "--ratings", name, "--json"))["agreement"]["ROUGE-L"]
    assert found["low"] < found["tau"] == pytest.approx(100 * kendalltau(range(12), marks)[0])
    Path(name).write_text(Path(name).read_text().replace(": 5", ': "good"').replace(",5", ",good"))
    assert "not a number" in vidcap("score", "--ratings", name, fails=True)


@pytest.mark.slow
def test_agreement_on_msvd_eval_is_as_published_with_the_data(real, vidcap):
    found = json.loads(vidcap("score", "--ratings", real("ratings/msvd_eval.json"), "--json"))["agreement"]
    assert {name: round(each["tau"], 1) for name, each in found.items()} == {
        "ROUGE-L": 40.5,
        "CIDEr": 38.0,
        "Two raters": 74.5,
    }
