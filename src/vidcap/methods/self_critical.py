"""Policy gradient on CIDEr-D, as SCST and SC-SSL's `agreement` reward use it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vidcap.core.batch import Captions
from vidcap.losses.policy import policy_loss
from vidcap.metrics.cider import CiderD
from vidcap.models import search
from vidcap.models.captioner import Captioner
from vidcap.models.decoder import Memory


def cider_policy_loss(
    captioner: Captioner, decoder: int, memory: Memory, samples: int, cider: CiderD, numbers: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The loss, summed over the clips of `memory`, and the mean reward. `numbers` are their places in `cider`.

    A sample's baseline is the mean reward of its clip's other samples.
    """
    words, device = captioner.vocabulary.words, memory.values.device
    clips = [clip for clip in range(len(numbers)) for _ in range(samples)]
    sampled = search.sample([search.Member(captioner, decoder, memory.values[:, 0])], samples)
    scores = cider([[words[token] for token in tokens] for tokens in sampled], [numbers[clip] for clip in clips])
    reward = torch.from_numpy(scores).float().view(-1, samples).to(device)
    advantage = (reward - reward.mean(1, keepdim=True)).flatten() / (samples - 1)
    captions = Captions.pack(sampled, clips).to(device)
    return policy_loss(captioner.logits(memory, captions, decoder)[:, 0], captions, advantage), reward.mean()
