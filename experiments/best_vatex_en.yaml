# Our best recipe on VATEX in English. Not yet run.
extends: best_msrvtt
data:
  class_path: vidcap.data_modules.VATEX
  init_args:
    captions_per_clip: 2
    max_missing: 0.2  # some clips have left YouTube
