# SC-SSL at the paper's width, on ResNet-18 features of 339 MSVD clips and 600 unlabelled ones; minutes on a GPU.
extends: [sc_ssl_msvd, shared/msvd_part_resnet]
model:
  init_args:
    views_per_step: 2
data:
  init_args:
    unlabelled: [{type: msrvtt1k}]
    max_missing: 0.05
