# Our best recipe on VATEX in English. Not yet run at full size: its width, rate and epochs are first guesses.
extends: best_msrvtt
model:
  init_args:
    dropout: 0.2
data:
  class_path: vidcap.data_modules.VATEX
  init_args:
    captions_per_clip: 2
    max_missing: 0.2  # some clips have left YouTube
trainer:
  max_epochs: 12
