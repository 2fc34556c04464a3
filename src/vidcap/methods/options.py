"""The options that every method has. In YAML they are flat keys of `model`."""

from dataclasses import dataclass
from typing import Any, Literal

from vidcap.core.parts import Spec
from vidcap.errors import require, require_at_least, require_share

MAX_WIDTH = 1 << 20


@dataclass(kw_only=True)
class NetworkOptions:
    width: int | Literal["auto"] = 512
    """The width of the word embedding, the encoded frames and the decoders. `auto` takes the width of `init_from`, or
    else grows with the number of training captions."""
    dropout: float = 0.3
    """The dropout rate on encoded frames, word embeddings and decoder outputs."""
    encoders: list[Spec] | None = None
    """Any of `global`, `temporal`, `semantic` and `local`, or class paths. By default, `global`."""
    decoders: list[Spec] | None = None
    """Any of `gru`, `lstm` and `transformer`, or class paths; or `lora`, an adapter on a pretrained vision-language
    model. By default, one GRU."""
    grounding: str | None = None
    """A feature source from an image-text model, such as `appearance`. Words that match the clip get higher scores."""
    masking: Spec | None = None
    """How frames are masked during training: `hard`, `soft` or `random`."""
    sentence_model: str = "google-bert/bert-base-uncased"
    """The frozen BERT that embeds captions for `hard` and `soft` masking."""
    init_from: str | None = None
    """A run, checkpoint or exported model to start from. Its vocabulary gains the new data's words."""
    trust: bool = False
    """Allow other people's models and runs to execute their own code."""


@dataclass(kw_only=True)
class TrainingOptions:
    learning_rate: float | Literal["auto"] = 5e-4
    """The learning rate of AdamW, or of the experiment's `optimizer`. `auto` is lower for a wider network."""
    schedule: Literal["constant", "cosine"] = "constant"
    """`cosine` lowers the learning rate to zero over the run."""
    weight_decay: float = 0.0
    """The decoupled weight decay of AdamW."""
    label_smoothing: float = 0.0
    """The label smoothing of the cross-entropy."""
    clip_dropout: float = 0.0
    """The share of training clips that are hidden from the decoder. This teaches the model what captions say without a
    clip, which `guidance` needs to know."""
    average_decay: float = 0.0
    """Above 0, validate and test a moving average of the weights that has this decay at each step."""
    compile: Literal["default", "reduce-overhead"] | None = None
    """Compile the training step in this mode of `torch.compile`. `reduce-overhead` replays it as CUDA graphs. Neither
    mode has been run on a GPU; `make check-gpu` tries CUDA graphs on yours."""
    stages: list[dict[str, Any]] | None = None
    """Methods that continue the training. Each has a `type`, a `share` of the run's steps, and its own options."""


@dataclass(kw_only=True)
class ValidationOptions:
    val_beam_size: int = 1
    """The beam size of the validations during training, which choose the best checkpoint. 1 is greedy search."""
    report: Literal["best_decoder", "ensemble"] = "best_decoder"
    """Which scores the run reports: those of the decoder that is best on validation, or those of the ensemble."""
    perplexity_captions: int | None = None
    """Measure perplexity on this many captions of each clip. By default, on all."""


@dataclass(kw_only=True)
class SearchOptions:
    """How the trained model captions. Changing one of these options needs no new training."""

    beam_size: int = 5
    """The number of beams. 1 is greedy search."""
    length_penalty: float = 1.0
    """Beam search ranks captions by log-probability / length to this power."""
    consensus: int = 0
    """Above 0, choose the caption that agrees best with this many samples."""
    guidance: float = 1.0
    """From safe captions at 1 to specific ones at 1.5. Above 1, search favours the words that seeing the clip makes
    more likely, and takes up to twice as long."""
    match_weight: float = 0.0
    """Above 0, beam search prefers, among its finished captions, those whose words match the clip. The match comes from
    `grounding`, so this does nothing in a model without word grounding."""
    ensemble_with: list[str] | None = None
    """Other runs or exported models, whose decoders join the ensemble."""
    all_systems: bool = True
    """Score every decoder and the ensemble. False saves time by scoring only the one that is reported."""


@dataclass(kw_only=True)
class Options(SearchOptions, ValidationOptions, TrainingOptions, NetworkOptions):
    def __post_init__(self) -> None:
        if self.width != "auto":
            require_at_least(1, width=self.width)
            require(self.width <= MAX_WIDTH, f"width is past the limit of {MAX_WIDTH:,}, and would fit in no memory")
        if self.learning_rate != "auto":
            require_at_least(0, learning_rate=self.learning_rate)
        require_at_least(1, val_beam_size=self.val_beam_size, perplexity_captions=self.perplexity_captions)
        require_at_least(0, weight_decay=self.weight_decay)
        require_share(dropout=self.dropout, label_smoothing=self.label_smoothing, average_decay=self.average_decay)
        require_share(clip_dropout=self.clip_dropout)
