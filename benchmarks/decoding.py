"""Beam search and CIDEr-D."""

import numpy as np
import torch
from pycocoevalcap.cider.cider import Cider

from benchmarks import lengths
from benchmarks.timing import DEVICE, fewer, interleaved
from benchmarks.training import MSVD, bart, build, features
from vidcap.core.batch import Clips
from vidcap.core.files import data_dir
from vidcap.decoding.beam import beam_search
from vidcap.decoding.ensemble import members_of
from vidcap.methods import Supervised
from vidcap.metrics.cider import CiderD
from vidcap.readers.predictions import read_references
from vidcap.text.words import tokenize

CLIPS_AT_ONCE = 128


@torch.no_grad()
def beam(repeats):
    from transformers.modeling_outputs import BaseModelOutput

    captioner, theirs = build(Supervised, MSVD, decoders=["transformer"]).captioner.eval(), bart().eval()
    wanted = torch.tensor(lengths.draw(lengths.MSVD, 670, 0), device=DEVICE)
    batches = list(zip(features(670, 1, MSVD).split(CLIPS_AT_ONCE), wanted.split(CLIPS_AT_ONCE), strict=True))

    def baseline(_):
        for values, ends in batches:
            rows = ends.repeat_interleave(5)
            tokens = theirs.generate(
                encoder_outputs=BaseModelOutput(theirs.frames(values[:, 0].float())),
                logits_processor=[
                    lambda so_far, scores, rows=rows: lengths.force_end(scores, rows, so_far.shape[1] - 1)
                ],
                num_beams=5,
                early_stopping=True,
                max_new_tokens=30,
            )
            assert tokens.shape[1] - 1 == min(ends.max() + 1, 30)

    def ours(_):
        for values, ends in batches:
            with lengths.searches_ending_at(ends):
                found = beam_search(members_of(captioner, [0], Clips([], {"x": values})), 5, 1.0)
            assert [len(tokens) for tokens in found] == (ends + 1).clamp(max=30).tolist()

    times = interleaved({"baseline_s": baseline, "ours_s": ours}, fewer(repeats))
    return [{"work": "Beam 5, 670 clips", **times}]


def cider(repeats):
    """On MSR-VTT's test captions where they are at hand, else on Zipf-distributed words of the same number."""
    path = data_dir() / "msrvtt/test_videodatainfo.json.zip"
    if path.exists():
        clips = [[tokenize(text, "en") for text in texts] for texts in read_references(path).values()]
    else:
        random = np.random.default_rng(0)
        clips = [[list(map(str, random.zipf(1.4, n))) for n in random.integers(5, 15, 20)] for _ in range(2990)]
    captions, references = [each[0] for each in clips], [each[1:] for each in clips]
    fast, scores = CiderD(references), {}
    joined = [
        {i: [" ".join(words) for words in each] for i, each in enumerate(part)} for part in (references, zip(captions))
    ]
    contenders = {
        "baseline_s": lambda _: scores.update(theirs=Cider().compute_score(*joined)[1]),
        "ours_s": lambda _: scores.update(ours=fast(captions)),
    }
    times = interleaved(contenders, repeats)
    difference = float(np.abs(scores["ours"] - scores["theirs"]).max())
    return [{"work": "CIDEr-D, 2,990 clips", **times, "largest_difference": difference, "real_captions": path.exists()}]
