"""Each clip's contribution to a corpus score, for intervals. Their mean is the score."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.rouge.rouge import Rouge

from vidcap.metrics.scoring import Scorer

BY_CLIP = ("BLEU-4", "ROUGE-L", "CIDEr")


class ClipScorer:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer
        self._counted = [cook_refs(texts) for texts in scorer.references.values()]

    def __call__(self, captions: Mapping[str, str]) -> dict[str, NDArray[np.float64]]:
        tokenized, rouge = self.scorer.tokenize(captions), Rouge()
        overlaps = [
            rouge.calc_score([c], others) for c, others in zip(tokenized, self.scorer.references.values(), strict=True)
        ]
        return {
            "BLEU-4": self._bleu(tokenized),
            "ROUGE-L": 100 * np.array(overlaps),
            "CIDEr": self.scorer.cider_by_clip(captions),
        }

    def _bleu(self, tokenized: list[str]) -> NDArray[np.float64]:
        """BLEU is no mean over clips, so these are jackknife pseudo-values."""
        cooked = [
            cook_test(caption, counted, "closest") for caption, counted in zip(tokenized, self._counted, strict=True)
        ]
        counts = np.array([[*c["correct"], *c["guess"], c["testlen"], c["reflen"]] for c in cooked], dtype=float)

        def bleu(total: NDArray[np.float64]) -> NDArray[np.float64]:
            precision = np.prod((total[..., :4] + 1e-15) / (total[..., 4:8] + 1e-9), -1) ** 0.25
            return 100 * precision * np.exp(np.minimum(0, 1 - (total[..., 9] + 1e-9) / (total[..., 8] + 1e-15)))

        without = bleu(counts.sum(0) - counts)
        return bleu(counts.sum(0)) + (len(counts) - 1) * (without.mean() - without)
