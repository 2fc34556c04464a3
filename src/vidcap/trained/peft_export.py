"""A pretrained captioner's adapters, in the form that peft loads without vidcap."""

import re
from pathlib import Path

from safetensors.torch import save

from vidcap.core.files import replacing
from vidcap.models.vlm.captioner import PretrainedCaptioner
from vidcap.models.vlm.lora import LoRA


def write_adapters(captioner: PretrainedCaptioner, folder: Path) -> None:
    """As `folder/decoder0`, `folder/decoder1`, ..., each for the whole vision-language model."""
    from peft import LoraConfig, get_peft_model_state_dict

    path = captioner.language_model_path
    for index, decoder in enumerate(captioner.decoders):
        assert isinstance(decoder, LoRA)
        # The vision tower has layers of the same names, which are not adapted.
        targets = rf"{re.escape(path)}\..*\.({'|'.join(map(re.escape, decoder.targets))})"
        config = LoraConfig(
            **decoder.adapter,
            target_modules=targets,
            base_model_name_or_path=captioner.base_name,
            revision=captioner.data.tokenizer["revision"],
        )
        weights = get_peft_model_state_dict(decoder.language_model, save_embedding_layers=False)
        named = {f"base_model.model.{path}.{key}": value.cpu() for key, value in weights.items()}
        with replacing(folder / f"decoder{index}" / "adapter_model.safetensors") as temporary:
            temporary.write_bytes(save(named))
        config.save_pretrained(str(folder / f"decoder{index}"))
