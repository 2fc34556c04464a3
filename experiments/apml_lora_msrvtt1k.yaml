# APML between two LoRA adapters on one pretrained model, on 600 real clips; sized for two cores.
extends: lora_msrvtt1k
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [{type: lora, dtype: auto}, {type: lora, dtype: auto}]
data:
  init_args:
    views: 1
