"""The published metrics, from raw sentences. Every score is multiplied by 100."""

import functools
import itertools
import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vidcap.errors import require, unknown
from vidcap.metrics import METRICS, java
from vidcap.metrics.cider import CiderD
from vidcap.text.languages import is_chinese, is_latin, is_unspaced, language_code
from vidcap.text.words import segment, segmenter, tokenize

log = logging.getLogger(__name__)


def _tokenized(sentences: Sequence[str], language: str) -> list[str]:
    if language == "en":
        return java.ptb_tokenize(tuple(sentences))
    if language == "zh":
        return [" ".join(tokenize(sentence, "zh", version=1)) for sentence in sentences]
    return [" ".join(segment(sentence, language)) for sentence in sentences]


def scoring_method(language: str) -> str:
    """Scores are comparable only when this is the same."""
    language = language_code(language)
    return f"pycocoevalcap, {'PTB tokenizer' if language == 'en' else segmenter(language)}"


def check_language(sentences: Sequence[str], language: str, what: object) -> None:
    """The wrong tokenizer would give scores that look plausible and mean nothing."""
    language = language_code(language)
    wrong = f"{what}: the captions are not in the language '{language}'"
    if language == "zh":
        remedy = "choose 'en'" if is_latin(sentences) else "give their ISO 639 code, such as ja"
        require(is_chinese(sentences), f"{wrong}; {remedy}")
    elif language == "en":
        remedy = "choose 'zh'" if is_chinese(sentences) else "give their ISO 639 code, such as ja or th"
        require(not is_unspaced(sentences), f"{wrong}; {remedy}")
        if not is_latin(sentences):
            log.warning("%s; give their ISO 639 code, as METEOR and the tokenizer for 'en' are made for English", wrong)


class Scorer:
    """Scores captions against one set of references, which it tokenizes once."""

    def __init__(self, references: Mapping[str, Sequence[str]], language: str = "en") -> None:
        require(references, "there are no clips to score")
        if len(references) == 1:
            log.warning("CIDEr needs a corpus: it weighs words by how few clips have them, so one clip scores 0")
        self.language = language = language_code(language)
        sentences = iter(_tokenized([text for texts in references.values() for text in texts], language))
        self.references = {clip: list(itertools.islice(sentences, len(texts))) for clip, texts in references.items()}

    def tokenize(self, captions: Mapping[str, str]) -> list[str]:
        """The captions as the metrics see them, in the references' order."""
        return _tokenized([captions[clip] for clip in self.references], self.language)

    def scores(self, captions: Mapping[str, str], metrics: Collection[str] = METRICS) -> dict[str, float]:
        """Corpus scores, by pycocoevalcap. Its METEOR knows English only, so most languages get none."""
        for name in metrics:
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
        if self.language not in ("en", "zh"):
            metrics = [name for name in metrics if name != "METEOR"]
        tokenized = self.tokenize(captions)
        ours = {clip: [caption] for clip, caption in zip(self.references, tokenized, strict=True)}
        scores: dict[str, float] = {}
        if any(name.startswith("BLEU") for name in metrics):
            scores |= zip(METRICS, Bleu(4).compute_score(self.references, ours, verbose=0)[0], strict=False)
        if "METEOR" in metrics:
            scores["METEOR"] = java.meteor(tokenized, list(self.references.values()))
        if "ROUGE-L" in metrics:
            scores["ROUGE-L"] = Rouge().compute_score(self.references, ours)[0]
        if "CIDEr" in metrics:
            scores["CIDEr"] = Cider().compute_score(self.references, ours)[0]
        return {name: 100 * float(scores[name]) for name in METRICS if name in metrics}

    @functools.cached_property
    def _cider(self) -> CiderD:
        return CiderD([[text.split() for text in texts] for texts in self.references.values()])

    def cider_by_clip(self, captions: Mapping[str, str]) -> np.ndarray:
        """Each clip's CIDEr-D, by the fast implementation. Their mean is the corpus score."""
        return 100 * self._cider([caption.split() for caption in self.tokenize(captions)])
