"""The published metrics, from raw sentences. Every score is multiplied by 100."""

import functools
import itertools
import logging
from collections.abc import Collection, Mapping, Sequence

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vidcap.core.errors import require, unknown
from vidcap.metrics import METRICS, java
from vidcap.metrics.cider import CiderD
from vidcap.text.tokenizer import is_chinese, segmenter, tokenize

log = logging.getLogger(__name__)


def _tokenized(sentences: Sequence[str], language: str) -> list[str]:
    if language == "zh":
        return [" ".join(tokenize(sentence, "zh")) for sentence in sentences]
    return java.ptb_tokenize(tuple(sentences))


def scoring_method(language: str) -> str:
    """Scores are comparable only when this is the same."""
    return f"pycocoevalcap, {segmenter() if language == 'zh' else 'PTB tokenizer'}"


def check_language(sentences: Sequence[str], language: str, what: object) -> None:
    """The wrong tokenizer would give scores that look plausible and mean nothing."""
    actual = "zh" if is_chinese(sentences) else "en"
    require(actual == language, f"{what}: the captions are not in the language '{language}'; choose '{actual}'")


class Scorer:
    """Scores captions against one set of references, which it tokenizes once."""

    def __init__(self, references: Mapping[str, Sequence[str]], language: str = "en") -> None:
        require(references, "there are no clips to score")
        if len(references) == 1:
            log.warning("CIDEr needs a corpus: it weighs words by how few clips have them, so one clip scores 0")
        self.language = language
        sentences = iter(_tokenized([text for texts in references.values() for text in texts], language))
        self.references = {clip: list(itertools.islice(sentences, len(texts))) for clip, texts in references.items()}

    def tokenize(self, captions: Mapping[str, str]) -> list[str]:
        """The captions as the metrics see them, in the references' order."""
        return _tokenized([captions[clip] for clip in self.references], self.language)

    def scores(self, captions: Mapping[str, str], metrics: Collection[str] = METRICS) -> dict[str, float]:
        """Corpus scores, by pycocoevalcap."""
        for name in metrics:
            if name not in METRICS:
                raise unknown("metric", name, METRICS)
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
