"""A pretrained vision-language model as a captioner: one frozen base, and an adapter on it for each decoder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from vidcap.core.batch import Clips, DataInfo
from vidcap.core.parts import Spec
from vidcap.errors import require
from vidcap.features.pretrained import at_revision, revision_of
from vidcap.models.captioner import Captioner, Head
from vidcap.models.encoder import sources_of
from vidcap.models.from_scratch import DECODERS
from vidcap.models.vlm.base_model import BaseModel
from vidcap.models.vlm.lora import LoRA
from vidcap.text.pretrained import ChatTokenizer


def visual_source(data: DataInfo) -> str:
    sources = sources_of(data, "visual_tokens")
    require(
        len(sources) == len(data.recipes) == 1,
        "the `lora` decoder reads one source of type visual_tokens and no other, "
        f"but data.features has {', '.join(data.recipes)}; start from an experiment such as `lora_folder`",
    )
    return sources[0]


def build_adapters(decoders: Sequence[Spec], dropout: float = 0.0) -> list[LoRA]:
    """Not yet attached to a model."""
    built = [DECODERS.build(spec, width=0, dropout=dropout) for spec in decoders]
    adapters = [decoder for decoder in built if isinstance(decoder, LoRA)]
    require(len(adapters) == len(built), "`lora` cannot be mixed with other decoders, as they share no vocabulary")
    require(len({adapter.dtype for adapter in adapters}) == 1, "`lora` decoders share one model, and so one dtype")
    return adapters


class PretrainedCaptioner(Captioner):
    """Its state holds the adapters alone. `data.tokenizer` names the revision of the base that they belong to."""

    def __init__(self, data: DataInfo, decoders: Sequence[Spec], dropout: float = 0.0) -> None:
        source = visual_source(data)
        recipe = data.recipes[source]
        if data.tokenizer["type"] != "pretrained":
            data = replace(data, tokenizer={"type": "pretrained", "revision": revision_of(recipe["model"])})
        adapters = build_adapters(decoders, dropout)
        base = BaseModel(at_revision(recipe["model"], data.tokenizer["revision"]), adapters[0].dtype)
        output = base.whole.get_output_embeddings()
        super().__init__(data, ChatTokenizer(base.processor, output.out_features, data.language, data.max_words))

        self.source, self.language_model_path = source, base.path
        self.base_class = type(base.whole)
        self.encoders, self.grounding = [], None
        self.embedding, self.output = base.whole.get_input_embeddings(), output
        for adapter in adapters:
            adapter.attach(base, recipe["clip_frames"], recipe["size"])
        self.add_module("decoders", nn.ModuleList(adapters))

        everything = self.named_parameters(remove_duplicate=False)
        self._pretrained = [name for name, weight in everything if not weight.requires_grad]
        self.register_state_dict_post_hook(_omit_pretrained)
        self.register_load_state_dict_pre_hook(_supply_pretrained)

    def describe(self, clips: Clips) -> list[Tensor]:
        return [clips.features[self.source]]

    def project(self, descriptions: Sequence[Tensor], clips: Clips) -> Tensor:
        return descriptions[0]

    def embed(self, tokens: Tensor) -> Tensor:
        return self.embedding(tokens)

    def head(self, decoder: int) -> Head:
        return Head(self.output)

    def pretrained_weights(self) -> list[Tensor]:
        return [self.get_parameter(name) for name in self._pretrained]


def _omit_pretrained(module: PretrainedCaptioner, state: dict[str, Any], prefix: str, _: object) -> None:
    for name in module._pretrained:
        del state[prefix + name]


def _supply_pretrained(module: PretrainedCaptioner, state: dict[str, Any], prefix: str, *_: object) -> None:
    for name in module._pretrained:
        state[prefix + name] = module.get_parameter(name)
