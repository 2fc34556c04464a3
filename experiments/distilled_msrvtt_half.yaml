# best_msrvtt_half with distillation of its own consensus captions in place of the reward.
extends: best_msrvtt_half
stages:
  - {type: Distillation, share: 0.1666, learning_rate: 1e-3, schedule: cosine, use_unlabelled: false}
model:
  init_args:
    clip_dropout: 0.0
    beam_size: 3
    length_penalty: 1.0
    match_weight: 0.0
