"""This module gives a search the next token's distribution, from one decoder or averaged over several.

In shapes, C counts clips, k the beams or samples of each clip, Y the vocabulary, and P the tokens of all captions.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.batch import Captions, Clips
from vidcap.decoding.guidance import guided_logits
from vidcap.models.captioner import Captioner
from vidcap.models.decoder import Memory, State

Tokens = list[int]  # a caption, which closes with the end token unless it reached the length limit
Ranking = list[tuple[Tokens, float]]  # a clip's captions with their scores, best first

# How often a search looks for finished captions. Each look synchronises with a GPU, but costs nothing on a CPU.
TOKENS_BETWEEN_CHECKS = {"cpu": 1, "accelerator": 5}


@dataclass
class Member:
    """One decoder of an ensemble, with its captioner's encoding of the clips."""

    captioner: Captioner
    decoder: int
    memory: Memory  # the encoded frames, without augmented views
    guidance: float = 1.0  # above 1, a search also runs the decoder with the clips hidden; see `guided_logits`

    @functools.cached_property
    def start(self) -> tuple[State, Tensor | None]:
        """The decoder's initial state, and the (C, 1, Y) word-to-clip similarities if the model has word grounding."""
        grounding, features = self.captioner.grounding, self.memory.grounding
        evidence = grounding.scores(features) if grounding and features is not None else None
        return self.captioner.start(self.memory, self.decoder), evidence

    @functools.cached_property
    def without_clips(self) -> "Member":
        """The same decoder with every clip hidden, as `model.clip_dropout` hides some clips in training."""
        return replace(self, memory=self.memory.map_frames(torch.zeros_like), guidance=1.0)

    def match(self, tokens: Tensor) -> Tensor:
        """Return the (C, k) match of the (C, k, L) captions with their clips. The model must have word grounding."""
        assert self.captioner.grounding and self.memory.grounding is not None
        return self.captioner.grounding.match(self.memory.grounding[:, 0], tokens)

    def log_probs(self, captions: Captions) -> Tensor:
        """Return the (P,) log-probabilities of the captions' tokens, without guidance."""
        (logits,) = self.captioner(self.memory, captions, [self.decoder])
        parts = []
        for tokens in logits.chunks():
            parts.append(-F.cross_entropy(logits.compute(tokens)[:, 0], captions.targets[tokens], reduction="none"))
        return torch.cat(parts)


def mixture(log_probs: Sequence[Tensor]) -> Tensor:
    """Return an ensemble's log-probabilities, given those of its members."""
    return torch.stack(list(log_probs)).logsumexp(0) - math.log(len(log_probs))


def members_of(captioner: Captioner, decoders: Sequence[int], clips: Clips) -> list[Member]:
    """Encode the clips once, and return a member for each of the captioner's `decoders`."""
    memory = captioner.encode(clips).for_search()
    return [Member(captioner, decoder, memory) for decoder in decoders]


class RunningMember:
    """A member during one search. It holds the decoder's state, and gives the logits of each next token."""

    def __init__(self, member: Member) -> None:
        self.member, self.head = member, member.captioner.head(member.decoder)
        self.state, self.evidence = member.start[0].copy(), member.start[1]
        self.without_clips = None if member.guidance == 1 else RunningMember(member.without_clips)

    def step(self, tokens: Tensor, may_end: bool) -> Tensor:
        """Return the (C, k, Y) logits that follow the (C, k) tokens."""
        captioner = self.member.captioner
        output, self.state = captioner.decoders[self.member.decoder].step(captioner.embed(tokens), self.state)
        logits = self.head(output, self.evidence)
        logits.index_fill_(-1, captioner.forbidden, -torch.inf)
        if not may_end:
            logits[..., captioner.tokenizer.end] = -torch.inf
        if self.without_clips is None:
            return logits
        return guided_logits(logits, self.without_clips.step(tokens, may_end), self.member.guidance)

    def select(self, clips: Tensor | None, beams: Tensor | None) -> None:
        self.state = self.state.select(clips, beams)
        if clips is not None and self.evidence is not None:
            self.evidence = self.evidence.index_select(0, clips)
        if self.without_clips:
            self.without_clips.select(clips, beams)


class Ensemble:
    """The mean of the members' distributions over the next token. No caption is empty or holds a forbidden token."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = [RunningMember(member) for member in members]
        self.tokenizer = members[0].captioner.tokenizer
        self.clips = len(members[0].memory)
        self.device = members[0].memory.values.device
        self.position = 0

    @property
    def is_check_due(self) -> bool:
        """Whether the search should now drop the captions that have ended. The captions found do not depend on this."""
        interval = TOKENS_BETWEEN_CHECKS["cpu" if self.device.type == "cpu" else "accelerator"]
        return self.position % interval == 0 and self.position < self.tokenizer.max_words

    def log_probs(self, tokens: Tensor) -> Tensor:
        """Advance by the (C, k) tokens, and return the (C, k, Y) log-probabilities of the next token."""
        logits = self._step(tokens)
        if len(logits) == 1:
            return logits[0].log_softmax(-1)
        return self._mean_probs(logits).log_()

    def probs(self, tokens: Tensor, temperature: float) -> Tensor:
        """Advance by the (C, k) tokens, and return the next token's unnormalised probabilities at a temperature."""
        logits = self._step(tokens)
        if len(logits) == 1:
            return (logits[0] if temperature == 1 else logits[0].div_(temperature)).softmax(-1)
        mean = self._mean_probs(logits)
        return mean if temperature == 1 else mean.div_(mean.amax(-1, keepdim=True)).pow_(1 / temperature)

    def select(self, clips: Tensor | None, beams: Tensor | None = None) -> None:
        """Keep the clips at the (C',) indices `clips`, and their beams at the (C', k') indices. None keeps all."""
        for member in self.members:
            member.select(clips, beams)
        if clips is not None:
            self.clips = len(clips)

    def _step(self, tokens: Tensor) -> list[Tensor]:
        self.position += 1
        return [member.step(tokens, may_end=self.position > 1) for member in self.members]

    @staticmethod
    def _mean_probs(logits: Sequence[Tensor]) -> Tensor:
        total = logits[0].softmax(-1)
        for each in logits[1:]:
            total += each.softmax(-1)
        return total.div_(len(logits))


def trimmed(tokens: Tensor, end: int) -> list[Tokens]:
    """Return each row of tokens, up to and including its first end token."""
    return [row[: row.index(end) + 1] if end in row else row for row in tokens.tolist()]
