# APML on all of VATEX in Chinese, which its paper did not try.
extends: supervised_vatex_zh
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, gru]
    mimicry_weight: 0.078
    intrinsic_weight: 0.078
    masking: {type: hard, frames: 8}  # by our `contrastive` objective, not the paper's Eq. 8
    sentence_model: google-bert/bert-base-multilingual-cased
