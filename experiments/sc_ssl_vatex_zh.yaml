# SC-SSL on VATEX in Chinese: 1,200 labelled clips, and the other training clips unlabelled.
extends: shared/sc_ssl_paper
model:
  init_args:
    unlabelled_weight: 0.078  # the paper's 1000, for a KL averaged over its 12,776 words
data:
  # Departs: 500 training clips are held out to choose the checkpoint. The paper names no validation clips.
  class_path: vidcap.data_modules.VATEX
  init_args:
    language: zh
    labelled_clips: 1200
    max_missing: 0.2  # some clips have left YouTube
