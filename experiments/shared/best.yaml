# Our best recipe: a grounded GRU by cross-entropy, then a reward for CIDEr and sound phrases. See docs/results.md.
model:
  class_path: vidcap.methods.Supervised
  init_args:
    width: auto
    dropout: 0.4
    grounding: appearance
    clip_dropout: 0.1
    learning_rate: auto
    schedule: cosine
    weight_decay: 0.2
    beam_size: 20
    length_penalty: 0.7
    match_weight: 0.2  # with few clips, more breaks too many sentences
    perplexity_captions: 5
stages:
  - {type: SCST, share: 0.1666, learning_rate: 3e-4, schedule: cosine, min_captions: 10}  # the last epoch
data:
  init_args:
    batch_size: auto
    captions_per_clip: 4
    limit_repeats: true
trainer:
  max_epochs: 6
  gradient_clip_val: 5.0
