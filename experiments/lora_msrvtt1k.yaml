# LoRA on a pretrained vision-language model, on 600 real clips; sized for two cores.
extends: shared/lora
data:
  class_path: vidcap.data_modules.MSRVTT1k
trainer:
  max_epochs: 1
