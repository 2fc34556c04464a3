# What paid on msrvtt1k's validation clips; see docs/results.md.
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, gru]
    views_per_step: 1
    grounding: appearance
    masking: null
    schedule: cosine
    weight_decay: 0.2
    report: ensemble
    consensus: 128
data:
  init_args:
    views: 2  # each is weighted as a whole view, so more would also strengthen the KL terms
    captions_per_clip: 4
