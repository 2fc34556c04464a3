# LoRA on a pretrained vision-language model, on 600 real clips; sized for two cores.
extends: shared/lora
data:
  class_path: vidcap.data_modules.MSRVTT1k
  init_args:
    max_words: 20  # for speed
    steps_per_epoch: 150  # about one visit to each clip, with 8 of its 20 captions
trainer:
  max_epochs: 1
