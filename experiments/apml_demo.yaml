# APML with frame masking on generated clips; a few minutes on two cores.
extends: supervised_demo
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, gru]
    masking:
      type: hard  # by our `contrastive` objective, not the paper's Eq. 8
      frames: 2
    sentence_model: sentence-transformers/all-MiniLM-L6-v2  # a small BERT, for a quick download
