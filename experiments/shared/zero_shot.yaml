# A pretrained vision-language model with no training. data.features.tokens.model and .size name another.
extends: shared/lora
model:
  class_path: vidcap.methods.ZeroShot
trainer:
  max_epochs: 0
