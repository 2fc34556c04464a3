# A pretrained vision-language model with no training, scored on VATEX in English.
extends: shared/zero_shot
data:
  class_path: vidcap.data_modules.VATEX
  init_args:
    max_missing: 0.2  # some clips have left YouTube
