# SC-SSL at the paper's width, on ResNet-18 features of 339 MSVD clips and 600 unlabelled ones; minutes on a GPU.
extends: [sc_ssl_msvd, shared/msvd_part_resnet]
monitor: last  # 27 clips resolve no CIDEr, and annealing gives up perplexity on purpose
model:
  init_args:
    views_per_step: 1
    warmup_epochs: 3
    learning_rate: 2e-3
    joint_learning_rate: 4e-4
    unlabelled_weight: 0.708  # with a quarter of the paper's unlabelled batch, four times its weight
data:
  init_args:
    unlabelled: [{type: msrvtt1k}]
    unlabelled_batch_size: 100
    max_missing: 0.05
    views: 1  # only the unlabelled clips have one
trainer:
  max_epochs: 4
