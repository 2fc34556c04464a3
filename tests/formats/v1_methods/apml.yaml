extends: base.yaml
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, {type: transformer, layers: 1, heads: 2}]
    grounding: appearance
    masking: {type: hard, frames: 1, width: 4}
    views_per_step: 1
    schedule: cosine
    label_smoothing: 0.1
    average_decay: 0.5
    consensus: 6
    report: ensemble
data: {views: 2}
