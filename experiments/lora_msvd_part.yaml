# LoRA on a pretrained vision-language model, on 339 of MSVD's training clips; for two cores. Our best score there.
extends: shared/adapter_cpu
data:
  class_path: vidcap.data_modules.MSVDPart
  init_args:
    captions_per_clip: 16
trainer:
  max_epochs: 1
