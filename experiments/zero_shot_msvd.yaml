# A pretrained vision-language model with no training, scored on MSVD.
extends: shared/zero_shot
data:
  class_path: vidcap.data_modules.MSVD
