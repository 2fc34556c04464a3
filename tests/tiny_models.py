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
OTHER_FAMILIES = ("qwen3_vl", "internvl", "llava_onevision", "gemma3")
SIZE = 32
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION |= {"image_size": SIZE, "patch_size": 8, "initializer_range": 0.3}
SQUARE = {"height": SIZE, "width": SIZE}


def _template(image, video):
    return (TEMPLATE % image).replace("else ' '", f"else '{video}' if part.type == 'video' else ' '")


def _tokenizer(special, **named):
    special = ["<start>", "<stop>", "<pad>", *special, *named.values()]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(special_tokens=special, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator([" a the cat dog bird is running eating outside at home user assistant"], trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<start>",
        eos_token="<stop>",
        pad_token="<pad>",
        extra_special_tokens=named,
    )


def _smol(family):
    name = {"smolvlm": "SmolVLM", "idefics3": "Idefics3"}[family]
    tokenizer = _tokenizer(["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>", "<video>"])
    sizes = {"size": {"longest_edge": 2 * SIZE}, "max_image_size": {"longest_edge": SIZE}}
    parts = {"image_processor": getattr(transformers, f"{name}ImageProcessor")(**sizes), "tokenizer": tokenizer}
    if family == "smolvlm":
        parts["video_processor"] = transformers.SmolVLMVideoProcessor(**sizes)
    processor = getattr(transformers, f"{name}Processor")(**parts, image_seq_len=4, chat_template=TEMPLATE % "<image>")
    config = getattr(transformers, f"{name}Config")(
        text_config=TEXT | {"model_type": "llama", "vocab_size": len(tokenizer) + 3},
        vision_config=VISION,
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


def _qwen3(_):
    marks = {"image": "<|image_pad|>", "video": "<|video_pad|>"}
    marks |= {"vision_start": "<|vision_start|>", "vision_end": "<|vision_end|>"}
    tokenizer = _tokenizer(marks.values())
    pixels = {"patch_size": 8, "size": {"shortest_edge": SIZE**2, "longest_edge": 16 * SIZE**2}}
    processor = transformers.Qwen3VLProcessor(
        image_processor=transformers.Qwen2VLImageProcessor(**pixels),
        tokenizer=tokenizer,
        video_processor=transformers.Qwen3VLVideoProcessor(**pixels),
        chat_template=_template(*(f"<|vision_start|>{marks[kind]}<|vision_end|>" for kind in ("image", "video"))),
    )
    vision = {"depth": 2, "num_heads": 2, "patch_size": 8, "hidden_size": 16, "intermediate_size": 8}
    vision |= {"out_hidden_size": 16, "num_position_embeddings": 16, "deepstack_visual_indexes": [0]}
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
    config = transformers.Qwen3VLConfig(
        text_config=TEXT | {"vocab_size": len(tokenizer), "rope_parameters": rope, "head_dim": 8},
        vision_config=vision | {"initializer_range": 0.3},
        **{f"{key}_token_id": tokenizer.convert_tokens_to_ids(mark) for key, mark in marks.items()},
    )
    return config, processor


def _intern(_):
    marks = {"start_image_token": "<img>", "end_image_token": "</img>", "context_image_token": "<IMG_CONTEXT>"}
    tokenizer = _tokenizer([], **marks, video_token="<video>")
    processor = transformers.InternVLProcessor(
        image_processor=transformers.GotOcr2ImageProcessor(size=SQUARE),
        tokenizer=tokenizer,
        video_processor=transformers.InternVLVideoProcessor(size=SQUARE),
        image_seq_length=4,
        chat_template=_template("<IMG_CONTEXT>", "<video>"),
    )
    text = TEXT | {"model_type": "qwen2", "vocab_size": len(tokenizer)}
    config = transformers.InternVLConfig(
        text_config=text, vision_config=VISION, image_token_id=tokenizer.context_image_token_id, image_seq_length=4
    )
    return config, processor


def _llava(_):
    tokenizer = _tokenizer([], image_token="<image>", video_token="<video>")
    tiles = {"image_grid_pinpoints": [[SIZE, SIZE], [SIZE, 2 * SIZE]]}
    processor = transformers.LlavaOnevisionProcessor(
        image_processor=transformers.LlavaOnevisionImageProcessor(size=SQUARE, **tiles),
        tokenizer=tokenizer,
        video_processor=transformers.LlavaOnevisionVideoProcessor(size=SQUARE),
        num_image_tokens=16,
        vision_feature_select_strategy="full",
        chat_template=_template("<image>", "<video>"),
    )
    config = transformers.LlavaOnevisionConfig(
        text_config=TEXT | {"model_type": "qwen2", "vocab_size": len(tokenizer)},
        vision_config=VISION | {"model_type": "siglip_vision_model", "vision_use_head": False},
        image_token_index=tokenizer.image_token_id,
        video_token_index=tokenizer.video_token_id,
        **tiles,
    )
    return config, processor


def _gemma(_):
    tokenizer = _tokenizer([], boi_token="<boi>", eoi_token="<eoi>", image_token="<soft>")
    images = transformers.Gemma3ImageProcessor(size=SQUARE)
    processor = transformers.Gemma3Processor(images, tokenizer, TEMPLATE % "<boi>", image_seq_length=4)
    layers = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 40, "head_dim": 8}
    config = transformers.Gemma3Config(
        text_config=TEXT | layers | {"vocab_size": len(tokenizer)},
        vision_config=VISION | {"vision_use_head": False},
        mm_tokens_per_image=4,
        tie_word_embeddings=False,
        **{f"{name}_token_index": getattr(tokenizer, f"{name}_token_id") for name in ("boi", "eoi", "image")},
    )
    return config, processor


def tiny_vision_language_model(folder, family="smolvlm"):
    """For frames of SIZE pixels, which give four tokens each."""
    makers = dict(
        zip(FAMILIES + OTHER_FAMILIES, (_smol, _smol, _qwen, _qwen, _qwen3, _intern, _llava, _gemma), strict=True)
    )
    config, processor = makers[family](family)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(config)
        if family == "gemma3":  # which starts blind
            torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    model.generation_config.eos_token_id = 1
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
