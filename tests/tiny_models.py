"""Vision-language models of real classes, with random weights and a tokenizer of bytes."""

import tokenizers
import torch
import transformers

TEXT = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.3,  # so that the frames and the words so far matter
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": 2,
}
TEMPLATE = (
    "<start>{%% for message in messages %%}{{ message.role }}:{%% for part in message.content %%}"
    "{{ '%s' if part.type == 'image' else ' ' + part.text }}{%% endfor %%}<stop> {%% endfor %%}"
    "{%% if add_generation_prompt %%}assistant:{%% endif %%}"
)
FAMILIES = ("smolvlm", "idefics3", "qwen2_vl", "qwen2_5_vl")
SIZE = 32


def _tokenizer(special):
    special = ["<start>", "<stop>", "<pad>", *special]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([" a the cat dog bird is running eating outside at home user assistant"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<start>", eos_token="<stop>", pad_token="<pad>"
    )


def _smol(family):
    name = {"smolvlm": "SmolVLM", "idefics3": "Idefics3"}[family]
    tokenizer = _tokenizer(["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", "<video>"])
    sizes = {"size": {"longest_edge": 2 * SIZE}, "max_image_size": {"longest_edge": SIZE}}
    parts = {"image_processor": getattr(transformers, f"{name}ImageProcessor")(**sizes), "tokenizer": tokenizer}
    if family == "smolvlm":
        parts["video_processor"] = transformers.SmolVLMVideoProcessor()
    processor = getattr(transformers, f"{name}Processor")(**parts, image_seq_len=4, chat_template=TEMPLATE % "<image>")
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{name}Config")(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer) + 3},
        vision_config=vision | {"image_size": SIZE, "patch_size": 8, "initializer_range": 0.3},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        scale_factor=2,
        pad_token_id=2,
    )
    return config, processor


def _qwen(family):
    name = {"qwen2_vl": "Qwen2VL", "qwen2_5_vl": "Qwen2_5_VL"}[family]
    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>", "vision_start": "<|vs|>", "vision_end": "<|ve|>"}
    tokenizer = _tokenizer(marks.values())
    processor = getattr(transformers, f"{name}Processor")(
        image_processor=transformers.Qwen2VLImageProcessor(patch_size=8, min_pixels=SIZE**2, max_pixels=SIZE**2),
        tokenizer=tokenizer,
        video_processor=transformers.Qwen2VLVideoProcessor(),
        chat_template=TEMPLATE % "<|vs|><|image_pad|><|ve|>",
    )
    vision = {"depth": 1, "num_heads": 2, "patch_size": 8, "hidden_size": 16}
    if family == "qwen2_vl":
        vision |= {"embed_dim": 16}
    else:
        vision |= {"out_hidden_size": 16, "intermediate_size": 8, "window_size": SIZE, "fullatt_block_indexes": [0]}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = getattr(transformers, f"{name}Config")(
        text_config=TEXT | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        vision_config=vision,
        **{f"{key}_token_id": tokenizer.convert_tokens_to_ids(mark) for key, mark in marks.items()},
    )
    return config, processor


def tiny_vision_language_model(folder, family="smolvlm"):
    """For frames of SIZE pixels, which give four tokens each."""
    config, processor = _qwen(family) if family.startswith("qwen") else _smol(family)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(config)
    model.generation_config.eos_token_id = 1
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
