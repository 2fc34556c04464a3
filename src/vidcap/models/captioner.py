"""Encoders and a word embedding, shared by any number of decoders."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from vidcap.batch import Captions, Clips, DataInfo
from vidcap.models.decoder import Decoder, Memory
from vidcap.models.dropout import Dropout
from vidcap.models.encoder import Encoder, GlobalEncoder, stretch
from vidcap.models.local import LocalEncoder
from vidcap.models.recurrent import GRU, LSTM
from vidcap.models.semantic import SemanticEncoder
from vidcap.models.transformer import Transformer
from vidcap.parts import Family, Spec
from vidcap.text.vocabulary import Vocabulary

ENCODERS: Family[Encoder] = Family(
    "encoder", Encoder, {"global": GlobalEncoder, "semantic": SemanticEncoder, "local": LocalEncoder}, ("data",)
)
DECODERS: Family[Decoder] = Family(
    "decoder", Decoder, {"gru": GRU, "lstm": LSTM, "transformer": Transformer}, ("width", "dropout")
)


def architecture(width: int, encoders: Sequence[Spec], decoders: Sequence[Spec]) -> dict[str, Any]:
    """All that two captioners on the same data must agree on to share weights."""
    return {
        "width": width,
        "encoders": [ENCODERS.complete(spec) for spec in encoders],
        "decoders": [DECODERS.complete(spec) for spec in decoders],
    }


class Captioner(nn.Module):
    encoders: list[Encoder]
    decoders: list[Decoder]
    heads: list[nn.Linear]

    def __init__(
        self, data: DataInfo, width: int, encoders: Sequence[Spec], decoders: Sequence[Spec], dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.data = data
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

    def describe(self, clips: Clips) -> list[Tensor]:
        """Each encoder's description of the frames."""
        return [encoder(clips) for encoder in self.encoders]

    def project(self, descriptions: Sequence[Tensor]) -> Tensor:
        """(C, V, N, W)"""
        frames = max(part.shape[2] for part in descriptions)
        first, *rest = (
            stretch(layer(part), frames) for layer, part in zip(self.projections, descriptions, strict=True)
        )
        return self.dropout(self.norm(sum(rest, first)))

    def encode(self, clips: Clips) -> Tensor:
        """(C, V, N, W)"""
        return self.project(self.describe(clips))

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.embedding(tokens))

    def states(self, memory: Memory, captions: Captions, decoder: int = 0) -> Tensor:
        """A decoder's (P, V, W) states under teacher forcing."""
        return self.decoders[decoder](self.embed(captions.inputs), captions, memory)

    def logits(self, memory: Memory, captions: Captions, decoder: int = 0) -> Tensor:
        """A decoder's (P, V, Y) word scores under teacher forcing, in float32."""
        return self.heads[decoder](self.states(memory, captions, decoder)).float()


@contextmanager
def without_dropout(module: nn.Module) -> Iterator[None]:
    training = module.training
    module.eval()
    try:
        yield
    finally:
        module.train(training)
