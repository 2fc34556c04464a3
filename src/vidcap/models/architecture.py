"""A network's description in plain values, and the network that it describes."""

from collections.abc import Sequence
from typing import Any

from vidcap.core.batch import DataInfo
from vidcap.core.parts import Spec
from vidcap.models.captioner import Captioner
from vidcap.models.families import DECODERS, ENCODERS
from vidcap.models.from_scratch import ScratchCaptioner

Architecture = dict[str, Any]


def architecture(
    width: int, encoders: Sequence[Spec], decoders: Sequence[Spec], grounding: str | None = None
) -> Architecture:
    """All that two captioners on the same data must agree on to share weights."""
    return {
        "width": width,
        "encoders": [ENCODERS.complete(spec) for spec in encoders],
        "decoders": [DECODERS.complete(spec) for spec in decoders],
        "grounding": grounding,
    }


def build_captioner(data: DataInfo, layers: Architecture, dropout: float = 0.0) -> Captioner:
    return ScratchCaptioner(data, dropout=dropout, **layers)
