# A pretrained vision-language model with no training, scored on 300 real clips.
extends: shared/zero_shot
data:
  class_path: vidcap.data_modules.MSRVTT1k
  init_args:
    max_words: 20  # as lora_msrvtt1k
