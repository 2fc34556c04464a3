# Our best recipe on MSR-VTT. Not yet run at full size.
extends: best_msvd
model:
  init_args:
    match_weight: 0.4
data:
  class_path: vidcap.data_modules.MSRVTT
  init_args:
    min_word_count: 5
