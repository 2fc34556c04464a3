"""SC-SSL, from "Semi-Supervised Learning for Video Captioning"."""

from typing import Any, Literal

import torch
from torch import Tensor

from vidcap.core.batch import Captions, Clips, DataInfo
from vidcap.core.errors import require, require_at_least
from vidcap.losses.policy import policy_loss
from vidcap.losses.sc_ssl import consistency_distance, temporal_weights
from vidcap.methods.averaging import frozen_copy
from vidcap.methods.base import Terms
from vidcap.methods.captioning import reward_words, samples_as_references
from vidcap.methods.self_critical import cider_policy_loss
from vidcap.methods.semi_supervised import SemiSupervised
from vidcap.metrics.cider import Frequencies
from vidcap.models import search
from vidcap.models.captioner import without_dropout
from vidcap.models.decoder import Memory

RANDOM_DROP_VIEWS = 10  # the paper's K
CANDIDATES, WITNESSES = 4, 12  # captions a clip, for the `agreement` reward


class SCSSL(SemiSupervised):
    """Policy gradient on unlabelled clips, rewarding how much a caption's words depend on the view.

    Args:
        views_per_step: Average the reward over this many views. By default, all that are stored, or 10
            of `random_drop`.
        reward: Whether a `larger` distance is better, as the paper argues, or a `smaller` one. `agreement` is
            ours: a caption's CIDEr-D against those that the warm-up's model samples for an augmented view.
        baseline: Subtract the distance of the greedy caption.
        temporal_weights: Weigh token t by T / t.
    """

    def __init__(
        self,
        views_per_step: int | None = None,
        reward: Literal["larger", "smaller", "agreement"] = "larger",
        baseline: bool = True,
        temporal_weights: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_at_least(1, views_per_step=views_per_step)
        require(
            reward != "agreement" or (self.augmentation == "auto_augment" and baseline and temporal_weights),
            "model.reward=agreement needs model.augmentation, baseline and temporal_weights at their defaults",
        )
        self.views_per_step, self.reward = 1 if reward == "agreement" else views_per_step, reward
        self.baseline, self.temporal_weights = baseline, temporal_weights

    @property
    def views(self) -> int | None:
        return self.views_per_step or (RANDOM_DROP_VIEWS if self.augmentation == "random_drop" else None)

    def distance(self, memory: Memory, captions: Captions) -> Tensor:
        """Eq. 10: each caption's consistency distance, averaged over the augmented views."""
        per_token = consistency_distance(self.captioner.word_scores(memory, captions)[0])
        if self.temporal_weights:
            per_token = per_token * temporal_weights(captions, self.vocabulary.max_words)
        return captions.totals(per_token)

    def build(self, data: DataInfo) -> None:
        super().build(data)
        if self.reward == "agreement":  # a model that is its own witness ends up with one caption for all clips
            self.witness = frozen_copy(self.captioner)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.reward == "agreement":
            self.frequencies = Frequencies.count(
                reward_words(self.data.training_references(), self.vocabulary.language)
            )

    def _agreement(self, clips: Clips, plain: Memory) -> Terms:
        if self.batches_done == self.warmup:
            self.witness.load_state_dict(self.captioner.state_dict())
        witness = self.witness.eval()
        augmented = search.Member(witness, 0, self.encode_views(clips, slice(1, 2), witness).values[:, 0])
        cider, numbers = samples_as_references([augmented], WITNESSES, self.frequencies), range(len(clips.ids))
        loss, reward = cider_policy_loss(self.captioner, 0, plain, CANDIDATES, cider, numbers)
        return {"unlabelled": loss, "reward": reward}

    def unlabelled_objective(self, clips: Clips) -> Terms:
        with without_dropout(self.captioner):
            plain = self.encode_views(clips, slice(1))
            if self.reward == "agreement":
                return self._agreement(clips, plain)
            with torch.no_grad():
                views, model = (self.encode_views(clips), [search.Member(self.captioner, 0, plain.values[:, 0])])
                sampled = self.pack(search.sample(model))
                reward = self.distance(views, sampled)
                terms = {"sampled_distance": reward.mean(), "caption_length": self.mean_length(sampled)}
                if self.baseline:
                    baseline = self.distance(views, self.pack(search.greedy(model)))
                    reward, terms["greedy_distance"] = reward - baseline, baseline.mean()
                reward = reward if self.reward == "larger" else -reward
            loss = policy_loss(self.captioner.logits(plain, sampled)[:, 0], sampled, reward)
        return {"unlabelled": loss, "reward": reward.mean(), **terms}
