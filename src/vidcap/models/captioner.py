"""Encoders and a word embedding, shared by any number of decoders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from vidcap.core.batch import Captions, Clips, DataInfo
from vidcap.core.parts import Family, Spec
from vidcap.losses.word_scores import WordScores
from vidcap.models.decoder import Decoder, Memory
from vidcap.models.dropout import Dropout
from vidcap.models.encoder import Encoder, GlobalEncoder, join, stretch
from vidcap.models.grounding import Grounding, gate
from vidcap.models.local import LocalEncoder
from vidcap.models.recurrent import GRU, LSTM
from vidcap.models.semantic import SemanticEncoder
from vidcap.models.transformer import Transformer
from vidcap.text.vocabulary import Vocabulary

ENCODERS: Family[Encoder] = Family(
    "encoder", Encoder, {"global": GlobalEncoder, "semantic": SemanticEncoder, "local": LocalEncoder}, ("data",)
)
DECODERS: Family[Decoder] = Family(
    "decoder", Decoder, {"gru": GRU, "lstm": LSTM, "transformer": Transformer}, ("width", "dropout")
)


def architecture(
    width: int, encoders: Sequence[Spec], decoders: Sequence[Spec], grounding: str | None = None
) -> dict[str, Any]:
    """All that two captioners on the same data must agree on to share weights."""
    return {
        "width": width,
        "encoders": [ENCODERS.complete(spec) for spec in encoders],
        "decoders": [DECODERS.complete(spec) for spec in decoders],
        "grounding": grounding,
    }


class Captioner(nn.Module):
    """With `grounding`, an encoded frame has that source's features after its W channels. Decoders never see them."""

    encoders: list[Encoder]
    decoders: list[Decoder]
    heads: list[nn.Linear]

    def __init__(
        self,
        data: DataInfo,
        width: int,
        encoders: Sequence[Spec],
        decoders: Sequence[Spec],
        grounding: str | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.data, self.width = data, width
        self.vocabulary = Vocabulary(data.words, data.language, data.max_words)
        self.add_module("encoders", nn.ModuleList(ENCODERS.build(spec, data=data) for spec in encoders))
        # One projection of the concatenated encoders, in blocks, so that clip-level parts are projected once.
        self.projections = nn.ModuleList(nn.Linear(encoder.size, width) for encoder in self.encoders)
        self.norm = nn.LayerNorm(width)
        self.embedding = nn.Embedding(len(data.words), width)
        self.dropout = Dropout(dropout)
        self.add_module("decoders", nn.ModuleList(DECODERS.build(s, width=width, dropout=dropout) for s in decoders))
        self.add_module("heads", nn.ModuleList(nn.Linear(width, len(data.words)) for _ in decoders))
        # Adam's steps are small beside PyTorch's unit-variance embeddings, and beside the spread of word frequencies.
        nn.init.normal_(self.embedding.weight, std=0.2)
        for head in self.heads:
            head.bias.detach().copy_(-torch.arange(1, len(data.words) + 1).log())  # Zipf's law; common words are first
        self.grounding = None if grounding is None else Grounding(data, grounding)
        self.gates = nn.ModuleList(gate(width) for _ in decoders if self.grounding)

    def describe(self, clips: Clips) -> list[Tensor]:
        """Each encoder's description of the frames."""
        return [encoder(clips) for encoder in self.encoders]

    def project(self, descriptions: Sequence[Tensor], clips: Clips) -> Tensor:
        """(C, V, N, W)"""
        frames = max(part.shape[2] for part in descriptions)
        first, *rest = (
            stretch(layer(part), frames) for layer, part in zip(self.projections, descriptions, strict=True)
        )
        values = self.dropout(self.norm(sum(rest, first)))
        return join([values, self.grounding(clips).to(values.dtype)]) if self.grounding else values

    def encode(self, clips: Clips) -> Tensor:
        """(C, V, N, W)"""
        return self.project(self.describe(clips), clips)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embedding(tokens))

    def split(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """The channels of encoded frames that are for the decoders, and those for grounding."""
        return values[..., : self.width], values[..., self.width :]

    def word_scores(
        self, memory: Memory, captions: Captions, decoders: Sequence[int] | None = None
    ) -> list[WordScores]:
        """Under teacher forcing, of all decoders by default."""
        ours, grounded = (replace(memory, values=values) for values in self.split(memory.values))
        evidence, each = self.grounding.evidence(grounded, captions) if self.grounding else None, []
        for index in range(len(self.decoders)) if decoders is None else decoders:
            states, head = self.decoders[index](self.embed(captions.inputs), captions, ours), self.heads[index]
            opening = self.gates[index](states) if self.grounding else None
            each.append(WordScores(states, head.weight, head.bias, opening, evidence))
        return each

    def logits(self, memory: Memory, captions: Captions, decoder: int = 0) -> Tensor:
        """A decoder's (P, V, Y) word scores under teacher forcing, in float32."""
        return self.word_scores(memory, captions, [decoder])[0][:]


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(training)
