# Cross-entropy on all of VATEX in Chinese, with the model of sc_ssl_vatex_zh.
extends: sc_ssl_vatex_zh
model:
  class_path: vidcap.methods.Supervised
  init_args:
    schedule: cosine
data:
  init_args:
    labelled_clips: null
trainer:
  max_epochs: 15
