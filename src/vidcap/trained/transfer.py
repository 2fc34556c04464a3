"""Starting a new network from a trained one, on data that may have new words."""

from dataclasses import replace

from vidcap.core.batch import DataInfo
from vidcap.errors import require
from vidcap.models.architecture import Architecture
from vidcap.models.captioner import Captioner
from vidcap.trained.model import TrainedModel

_ONE_FOR_EACH_DECODER = ("decoders", "heads", "gates")


def extended(model: TrainedModel, data: DataInfo) -> DataInfo:
    """The new data's description, with the model's tokens first and in their old places."""
    kind = model.data.tokenizer["type"]
    if kind == "pretrained":
        return replace(data, tokenizer=model.data.tokenizer)
    require(
        kind == data.tokenizer["type"],
        f"{model.name} has a vocabulary of {kind}, and the data one of {data.tokenizer['type']}; see data.subwords",
    )
    known = set(model.data.words)
    new = [word for word in data.words if word not in known]
    if kind == "subwords":  # the old merges stay, so only new characters are of use
        characters = [piece for piece in new if len(piece) == 1]
        return replace(data, words=[*model.data.words, *characters], tokenizer=model.data.tokenizer)
    return replace(data, words=[*model.data.words, *new])


def source_decoders(model: TrainedModel, wanted: Architecture) -> list[int]:
    """For each wanted decoder, the model's that it starts from: one of the same kind, in the same place if it can."""
    model.check_architecture(wanted, ("width", "encoders", "grounding"))
    ours = model.architecture["decoders"]
    sources = []
    for index, spec in enumerate(wanted["decoders"]):
        preferred = [index] if len(wanted["decoders"]) > 1 else model.decoders
        alike = [number for number, our_spec in enumerate(ours) if our_spec == spec]
        require(alike, f"{model.name} has no decoder {spec}; it has {ours}")
        sources.append(next((number for number in preferred if number in alike), alike[0]))
    return sources


def transfer(model: TrainedModel, captioner: Captioner, wanted: Architecture) -> None:
    """Copy the weights into a captioner whose vocabulary is `extended`. New words keep their initial ones."""
    sources = source_decoders(model, wanted)
    weights = model.captioner.state_dict()
    for key, target in captioner.state_dict().items():
        group, number, *rest = key.split(".")
        if group == "grounding":  # fitted anew, to the new words and clips
            continue
        if group in _ONE_FOR_EACH_DECODER:
            key = ".".join((group, str(sources[int(number)]), *rest))
        old = weights[key]
        if group == "heads" and rest == ["bias"]:
            target.fill_(old.min())  # a new word starts as unlikely as the rarest old one
        if group in ("heads", "embedding"):
            target = target[: len(old)]
        target.copy_(old)
