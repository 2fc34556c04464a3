"""From encoded clips to sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

from vidcap.batch import Clips
from vidcap.errors import require_at_least
from vidcap.models import search
from vidcap.models.captioner import Captioner
from vidcap.models.search import Member


def members_of(captioner: Captioner, decoders: Sequence[int], clips: Clips) -> list[Member]:
    values = captioner.encode(clips)[:, 0]
    return [Member(captioner, decoder, values) for decoder in decoders]


@dataclass(frozen=True)
class Search:
    beam_size: int
    length_penalty: float

    def __post_init__(self) -> None:
        require_at_least(1, beam_size=self.beam_size)
        require_at_least(0, length_penalty=self.length_penalty)

    def __call__(self, members: Sequence[Member]) -> list[str]:
        vocabulary = members[0].captioner.vocabulary
        return [vocabulary.decode(tokens) for tokens in search.beam(members, self.beam_size, self.length_penalty)]
