"""Word grounding: what an image-text model already knows of which words go with which frames.

A few hundred clips show most words once or twice, too seldom to learn what they look like. So each word's score
gains its similarity to the clip, times a gate that the decoder opens where a content word is due.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vidcap.core.batch import Captions, Clips, DataInfo
from vidcap.core.devices import widen
from vidcap.errors import require, unknown
from vidcap.losses.chunked import Evidence
from vidcap.models.decoder import Memory
from vidcap.text.vocabulary import SPECIAL_WORDS
from vidcap.text.words import STOP_WORDS


class Grounding(nn.Module):
    """Scores each word of the vocabulary by its similarity to a clip. `fit` sets the weights, which then stay frozen.

    Args:
        source: The entry of `data.features` that holds the image-text model's features.
    """

    def __init__(self, data: DataInfo, source: str) -> None:
        super().__init__()
        if source not in data.recipes:
            raise unknown("feature source for model.grounding", source, data.recipes)
        kind = data.recipes[source]["type"]
        require(kind == "image", f"model.grounding needs a source of type image, and '{source}' is of type {kind}")
        require(data.tokenizer["type"] == "words", "model.grounding needs whole words; unset data.subwords")
        self.source, self.size = source, data.sizes[source]
        self.model = data.recipes[source].get("model", "")
        self.precision = data.recipes[source].get("precision", "float32")  # words are embedded as the frames are
        plain = STOP_WORDS.union(SPECIAL_WORDS)
        self.words = {word: index for index, word in enumerate(data.words) if word not in plain}
        # Parameters, because DDP would send buffers to every process at every step.
        self.centre = nn.Parameter(torch.zeros(self.size), requires_grad=False)
        self.directions = nn.Parameter(torch.zeros(len(data.words), self.size), requires_grad=False)

    def _unit_frames(self, clips: Clips) -> Tensor:
        return F.normalize(widen(clips.features[self.source]), dim=-1)

    @torch.no_grad()
    def fit(self, embeddings: Tensor, training: Iterable[Clips]) -> None:
        """Make the training clips' evidence average 0 for each word, and have variance 1 over all `words`.

        `embeddings` holds the text model's embedding of each of `words`.
        """
        clips = torch.cat([self._unit_frames(each)[:, 0].mean(1) for each in training])
        centred = clips - clips.mean(0)
        directions = F.normalize(embeddings.to(clips), dim=-1)
        directions = directions - directions.mean(0)
        covariance = centred.T @ centred / len(centred)
        variance = ((directions @ covariance) * directions).sum(1).mean()
        self.centre.copy_(clips.mean(0))
        self.directions[list(self.words.values())] = (directions / variance.sqrt().clamp(min=1e-6)).to(self.centre)

    def forward(self, clips: Clips) -> Tensor:
        """Return the frames' (C, V, N, D) unit vectors, less the mean of the training clips."""
        return self._unit_frames(clips) - self.centre

    @torch.no_grad()
    def scores(self, frames: Tensor) -> Tensor:
        """Return each word's (..., Y) similarity to the mean of the (..., N, D) frames."""
        return widen(F.linear(frames.mean(-2), self.directions))

    @torch.no_grad()
    def match(self, frames: Tensor, tokens: Tensor) -> Tensor:
        """Return how well each of the (C, k, L) captions matches its clip's (C, N, D) frames, as (C, k) scores.

        A caption's direction is the sum of its distinct words' directions, scaled to the mean length of one word's.
        So a match has the scale of `scores`, and a longer caption gains nothing from its length.
        """
        words = tokens.flatten(0, 1).sort().values
        is_new = F.pad(words.diff() != 0, (1, 0), value=True).to(self.directions.dtype)
        summed = F.embedding_bag(words, self.directions, mode="sum", per_sample_weights=is_new)
        length = widen(self.directions).norm(dim=-1).sum() / max(len(self.words), 1)
        directions = length * F.normalize(widen(summed), dim=-1).unflatten(0, tokens.shape[:2])
        return (directions * frames.mean(-2, keepdim=True)).sum(-1)

    @torch.no_grad()
    def evidence(self, memory: Memory, captions: Captions) -> Evidence:
        """Return the words' scores for each caption, from the frames that the caption may see."""
        assert memory.grounding is not None
        visible = memory.visible(captions)
        if visible is None and memory.scale is None:
            return Evidence(self.scores(memory.grounding), captions.clip[captions.row])
        frames = memory.by_caption(memory.grounding, captions)
        if visible is not None:
            weights = visible / visible.to(frames.dtype).mean(-1, keepdim=True)
            frames = frames * weights[..., None]
        return Evidence(self.scores(frames), captions.row)


def gate(width: int) -> nn.Linear:
    """Create the layer that maps a decoder's state to the weight of the evidence. The weight starts at a half."""
    layer = nn.Linear(width, 1)
    nn.init.zeros_(layer.weight)
    nn.init.constant_(layer.bias, 0.5)
    return layer
