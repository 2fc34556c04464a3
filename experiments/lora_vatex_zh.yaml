# LoRA on a pretrained model that knows Chinese, on VATEX; for one 24 GB GPU. Never run: its settings are first guesses.
extends: lora_vatex_en
model:
  init_args:
    decoders: [{type: lora, dtype: bfloat16, gradient_checkpointing: true, prompt: 用一句话描述这个视频。}]
data:
  init_args:
    language: zh
    features:
      tokens: {model: Qwen/Qwen2-VL-2B-Instruct, size: 280}
