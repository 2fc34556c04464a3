# SC-SSL on MSR-VTT, with VATEX's training clips unlabelled.
extends: shared/sc_ssl_paper
model:
  init_args:
    unlabelled_weight: 0.114  # the paper's 1000, for a KL averaged over its 8,784 words
data:
  # Departs: the paper also trains on the 497 validation clips. Here they choose the checkpoint.
  class_path: vidcap.data_modules.MSRVTT
  init_args:
    unlabelled: [{type: vatex}]
    max_missing: 0.2  # some VATEX clips have left YouTube
