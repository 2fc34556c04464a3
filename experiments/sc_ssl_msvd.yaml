# SC-SSL on MSVD, with VATEX's and MSR-VTT's training clips unlabelled.
extends: shared/sc_ssl_paper
model:
  init_args:
    unlabelled_weight: 0.177  # the paper's 1000, for a KL averaged over its 5,663 words
data:
  class_path: vidcap.data_modules.MSVD
  init_args:
    unlabelled: [{type: vatex}, {type: msrvtt}]
    max_missing: 0.2  # some VATEX clips have left YouTube
