"""The `lora` decoder on SmolVLM2-256M, against transformers and peft used in the usual way."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForImageTextToText, AutoProcessor

from benchmarks.timing import DEVICE, interleaved, profile
from benchmarks.training import stepper
from vidcap.core.batch import Batch, Clips, DataInfo
from vidcap.decoding import sampling
from vidcap.decoding.ensemble import members_of
from vidcap.features.sources import build_source, make_recipes
from vidcap.methods import APML, Supervised
from vidcap.models.vlm.lora import PROMPT, TARGETS
from vidcap.text.pretrained import question

MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
CLIPS = 4 if DEVICE.type == "cuda" else 1  # the usual recipe takes half a minute a clip on a CPU
SAMPLES, TOKENS = 32, 10
CAPTIONS = [
    f"{who} is {what}"
    for who in ("a man", "a young woman in a red coat")
    for what in ("talking", "slicing an onion in a kitchen", "driving a car down a road", "singing on a stage")
]


class _Setting:
    def __init__(self):
        self.pixels = torch.randint(0, 255, (CLIPS, 1, 3, 512, 512), dtype=torch.uint8)
        recipes = make_recipes({"x": {"type": "visual_tokens", "model": MODEL}}, 1)
        source = build_source(recipes["x"])
        source.load()
        with torch.no_grad():
            self.clips = Clips([], {"x": source.to(DEVICE).encode(self.pixels.to(DEVICE))[:, None]})
        self.info = DataInfo([], "en", 20, 1, recipes, {"x": self.clips.features["x"].shape[-1]})
        self.processor = AutoProcessor.from_pretrained(MODEL)

    def ours(self, method, adapters):
        module = method(decoders=["lora"] * adapters, dropout=0.0)
        module.build(self.info)
        captioner = module.to(DEVICE).captioner
        sequences = [captioner.tokenizer.encode(text) for text in CAPTIONS] * CLIPS
        batch = Batch(self.clips, captioner.pack(sequences, [i // len(CAPTIONS) for i in range(len(sequences))]))
        return module, stepper(module, lambda _: module.objective(batch)["loss"], fused=True)

    def inputs(self, clips, texts):
        images = [list(self.pixels[clip]) for clip in clips]
        options = {"do_resize": False, "do_image_splitting": False, "padding": True, "return_tensors": "pt"}
        return self.processor(text=texts, images=images, **options).to(DEVICE)

    def theirs(self):
        """The same adapter, with pixels in and one caption a sample. The vision tower is frozen, as ours is."""
        config = LoraConfig(r=16, lora_alpha=32, target_modules=rf".*text_model.*\.({'|'.join(TARGETS)})")
        model = get_peft_model(AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32), config)
        model.to(DEVICE)
        answers = [{"role": "assistant", "content": [{"type": "text", "text": text}]} for text in CAPTIONS] * CLIPS
        texts = [self.processor.apply_chat_template([*question(PROMPT, 1), answer]) for answer in answers]
        inputs = self.inputs([i // len(CAPTIONS) for i in range(len(texts))], texts)
        labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        labels[:, : self.prompts()["input_ids"].shape[1]] = -100
        return model, stepper(model, lambda _: model(**inputs, labels=labels).loss, fused=False)

    def prompts(self):
        text = self.processor.apply_chat_template(question(PROMPT, 1), add_generation_prompt=True)
        return self.inputs(range(CLIPS), [text] * CLIPS)


def _megabytes(module, step):
    """Its weights, and what a step adds at its peak."""
    weights = sum(weight.nbytes for weight in module.parameters()) / 2**20
    return weights + profile(step).get("step_mb", 0)


def lora(repeats):
    repeats = repeats if DEVICE.type == "cuda" else 1
    setting = _Setting()
    module, our_step = setting.ours(Supervised, 1)
    memory = {"one_mb": _megabytes(module, our_step), "two_mb": _megabytes(*setting.ours(APML, 2))}
    model, their_step = setting.theirs()
    training = interleaved({"baseline_s": their_step, "ours_s": our_step}, repeats)

    # `generate` is given the stored tokens too, so that neither side runs the vision tower.
    tokens = setting.prompts()["input_ids"]
    embedded = model.get_input_embeddings()(tokens).detach()
    embedded[tokens == model.config.image_token_id] = setting.clips.features["x"].view(-1, embedded.shape[-1]).float()
    options = {"do_sample": True, "top_k": 0, "num_return_sequences": SAMPLES, "max_new_tokens": TOKENS}
    module.captioner.tokenizer.max_words = TOKENS
    contenders = {
        "baseline_s": lambda _: model.eval().generate(inputs_embeds=embedded, **options),
        "ours_s": lambda _: sampling.sample(members_of(module.captioner.eval(), [0], setting.clips), SAMPLES),
    }
    return [
        {"work": f"LoRA step, {len(CAPTIONS)} captions a clip", **training},
        {"work": f"LoRA sampling, {SAMPLES} captions a clip", **interleaved(contenders, repeats)},
        {"work": "LoRA memory, two adapters against one", **memory, "ratio": memory["two_mb"] / memory["one_mb"]},
    ]
