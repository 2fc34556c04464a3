# LoRA on a pretrained vision-language model, on MSVD; for one 24 GB GPU. Never run: its settings are first guesses.
extends: shared/lora_gpu
data:
  class_path: vidcap.data_modules.MSVD
