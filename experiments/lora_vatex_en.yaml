# LoRA on a pretrained vision-language model, on VATEX in English; for one 24 GB GPU. Never run: its settings are first guesses.
extends: shared/lora_gpu
data:
  class_path: vidcap.data_modules.VATEX
  init_args:
    captions_per_clip: 5
    max_missing: 0.2  # some clips have left YouTube
