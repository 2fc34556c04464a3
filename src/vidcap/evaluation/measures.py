"""Measures that no method here optimises, each made by a pretrained model. Naming one does not import torch."""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from vidcap.core.clip import Clip
from vidcap.core.files import cache_dir, digest, read_own_json, write_json
from vidcap.errors import VidcapError, require, unknown

BERT_SCORE, CLIP_SCORE = MEASURES = ("BERTScore", "CLIPScore")

# By language; None stands for any other. The text models are those that BERTScore's authors chose.
DEFAULT_MODELS = {
    BERT_SCORE: {
        "en": "FacebookAI/roberta-large",
        "zh": "google-bert/bert-base-chinese",
        None: "google-bert/bert-base-multilingual-cased",
    },
    CLIP_SCORE: {"en": "openai/clip-vit-base-patch32", None: "google/siglip2-base-patch16-224"},
}


@dataclass(frozen=True)
class Measure:
    name: str
    model: str

    def by_clip(self, systems: Sequence[Mapping[str, str]], clips: Sequence[Clip]) -> NDArray[np.float64]:
        """(systems, clips). Each clip has its references as `captions`, and for CLIPScore its video."""
        from vidcap.core.devices import default_device
        from vidcap.evaluation.clip_score import clip_score

        captions = [[system[clip.id] for clip in clips] for system in systems]
        if self.name == CLIP_SCORE:
            return clip_score(self.model, captions, clips, default_device())
        return self._bert_score(captions, [clip.captions for clip in clips])

    def _bert_score(self, systems: list[list[str]], references: list[list[str]]) -> NDArray[np.float64]:
        """The scores are cached, as a study prints its table again at each start."""
        from vidcap.core.devices import default_device
        from vidcap.evaluation.bert_score import BertScore
        from vidcap.features.pretrained import weights_digest

        key = digest([self.model, weights_digest(self.model), references])
        paths = [cache_dir() / "bert_score" / f"{digest([key, captions])}.json" for captions in systems]
        scores = {index: read_own_json(path) for index, path in enumerate(paths) if path.exists()}
        missing = [index for index in range(len(systems)) if index not in scores]
        if missing:
            found = BertScore(self.model, default_device())([systems[index] for index in missing], references)
            for index, values in zip(missing, found.tolist(), strict=True):
                scores[index] = values
                with contextlib.suppress(VidcapError):  # a read-only cache only costs time
                    write_json(paths[index], values)
        return np.array([scores[index] for index in range(len(systems))])

    def note(self, backbone_of: Sequence[str] = ()) -> str:
        """`backbone_of` names the systems that were built on this very model."""
        text = f"{self.name} is by {self.model}"
        if backbone_of:
            text += f", which is also a backbone of {', '.join(backbone_of)} and so is no independent judge"
        return f"{text}."


def parse_measures(texts: Iterable[str], language: str = "en") -> list[Measure]:
    """Each is a name, such as `BERTScore`, or a name and a model, as in `BERTScore=FacebookAI/roberta-base`."""
    names = {name.lower(): name for name in MEASURES}
    measures: dict[str, Measure] = {}
    for text in texts:
        given, _, model = text.partition("=")
        name = names.get(given.strip().lower())
        if not name:
            raise unknown("measure", given, MEASURES)
        require(name not in measures, f"{name} is given twice")
        defaults = DEFAULT_MODELS[name]
        measures[name] = Measure(name, model.strip() or defaults.get(language, defaults[None]))
    return list(measures.values())
