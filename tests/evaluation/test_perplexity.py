import pytest
import torch

from tests import textbook
from tests.helpers import built, random_clips
from vidcap.core.batch import Batch, Clips
from vidcap.evaluation.perplexity import Perplexity
from vidcap.losses import logits
from vidcap.methods import Supervised


@torch.no_grad()
def test_perplexity_is_over_every_reference_and_decoder_and_counts_a_clip_once(monkeypatch):
    monkeypatch.setattr(logits, "LEAST_ROWS", 1)
    monkeypatch.setattr(logits, "CPU_LOGITS", 50)  # several chunks
    captioner, clips = built(Supervised, decoders=["gru", "lstm"]).captioner, random_clips(3, 1)
    references = [["w1 w2 w3", "w4"], ["w5 unseen"], ["w1", "w2 w2 w2 w9", "w0 w3"]]
    perplexity = Perplexity(captioner)
    perplexity.update(Batch(clips, references=references))
    perplexity.update(Batch(Clips(clips.ids[:1], {"x": clips.features["x"][:1]}), references=references[:1]))

    surprises = []
    for features, texts in zip(clips.features["x"], references, strict=True):
        for text in texts:
            targets, _ = textbook.pad([captioner.vocabulary.encode(text)], features.device)
            for index in (0, 1):
                log_p = textbook.logits(captioner, index, textbook.encode(captioner, features), targets).log_softmax(-1)
                surprises.append(-log_p[0].gather(1, targets.T))
    assert perplexity.compute() == pytest.approx(float(torch.cat(surprises).mean().exp()), rel=1e-5)
