# APML with frame masking on 600 real clips; sized for two cores.
extends: supervised_msrvtt1k
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, gru]
    views_per_step: 1
    masking:
      type: hard  # by our `contrastive` objective, not the paper's Eq. 8
      frames: 2  # a quarter, as in the paper
    sentence_model: sentence-transformers/all-MiniLM-L6-v2  # an eighth of BERT's work
