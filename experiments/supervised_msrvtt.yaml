# Cross-entropy on MSR-VTT: one GRU of apml_msrvtt_light, trained alone and without frame masking.
extends: apml_msrvtt_light
model:
  class_path: vidcap.methods.Supervised
  init_args:
    decoders: [gru]
    masking: null
