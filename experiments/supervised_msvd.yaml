# Cross-entropy on MSVD: one GRU of apml_msvd_light, trained alone and without frame masking.
extends: apml_msvd_light
model:
  class_path: vidcap.methods.Supervised
  init_args:
    decoders: [gru]
    masking: null
