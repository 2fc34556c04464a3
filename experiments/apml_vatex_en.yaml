# APML on all of VATEX in English, which its paper did not try.
extends: supervised_vatex_en
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, gru]
    mimicry_weight: 0.097
    intrinsic_weight: 0.097
    masking: {type: hard, frames: 8}  # by our `contrastive` objective, not the paper's Eq. 8
    sentence_model: google-bert/bert-base-uncased
