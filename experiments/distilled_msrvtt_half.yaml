# Our best model for beam search: run best_msrvtt_half first, whose consensus captions it learns.
extends: [best_msrvtt_half, shared/distilled]
model:
  init_args:
    init_from: runs/best_msrvtt_half
