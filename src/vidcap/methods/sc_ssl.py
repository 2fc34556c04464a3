"""SC-SSL, from "Semi-Supervised Learning for Video Captioning"."""

from typing import Any, Literal

import torch
from torch import Tensor

from vidcap.batch import Captions, Clips
from vidcap.errors import require_at_least
from vidcap.losses.policy import policy_loss
from vidcap.losses.sc_ssl import consistency_distance, temporal_weights
from vidcap.methods.base import Terms
from vidcap.methods.semi_supervised import SemiSupervised
from vidcap.models import search
from vidcap.models.captioner import without_dropout
from vidcap.models.decoder import Memory

RANDOM_DROP_VIEWS = 10  # the paper's K


class SCSSL(SemiSupervised):
    """Policy gradient on unlabelled clips, rewarding how much a caption's words depend on the view.

    Args:
        views_per_step: Average the reward over this many views. By default, all that are stored, or 10
            of `random_drop`.
        reward: Whether a `larger` distance is better, as the paper argues, or a `smaller` one.
        baseline: Subtract the distance of the greedy caption.
        temporal_weights: Weigh token t by T / t.
    """

    def __init__(
        self,
        views_per_step: int | None = None,
        reward: Literal["larger", "smaller"] = "larger",
        baseline: bool = True,
        temporal_weights: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_at_least(1, views_per_step=views_per_step)
        self.views_per_step, self.sign = views_per_step, 1 if reward == "larger" else -1
        self.baseline, self.temporal_weights = baseline, temporal_weights

    @property
    def views(self) -> int | None:
        return self.views_per_step or (RANDOM_DROP_VIEWS if self.augmentation == "random_drop" else None)

    def distance(self, memory: Memory, captions: Captions) -> Tensor:
        """Eq. 10: each caption's consistency distance, averaged over the augmented views."""
        per_token = consistency_distance(self.captioner.states(memory, captions), self.captioner.heads[0])
        if self.temporal_weights:
            per_token = per_token * temporal_weights(captions, self.vocabulary.max_words)
        return captions.totals(per_token)

    def unlabelled_objective(self, clips: Clips) -> Terms:
        with without_dropout(self.captioner):
            plain = self.encode_views(clips, slice(1))
            with torch.no_grad():
                views, model = (self.encode_views(clips), [search.Member(self.captioner, 0, plain.values[:, 0])])
                sampled = self.pack(search.sample(model))
                reward = self.distance(views, sampled)
                terms = {"sampled_distance": reward.mean(), "caption_length": self.mean_length(sampled)}
                if self.baseline:
                    baseline = self.distance(views, self.pack(search.greedy(model)))
                    reward, terms["greedy_distance"] = reward - baseline, baseline.mean()
                reward = self.sign * reward
            loss = policy_loss(self.captioner.logits(plain, sampled)[:, 0], sampled, reward)
        return {"unlabelled": loss, "reward": reward.mean(), **terms}
