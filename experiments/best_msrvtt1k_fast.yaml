# best_msrvtt1k with the options that save time and hardly change its scores.
extends: best_msrvtt1k
model:
  init_args:
    fast_grounding: true
    all_systems: false
    perplexity_captions: 5
