# SC-SSL on 150 labelled and 450 unlabelled real clips; sized for two cores.
extends: supervised_msrvtt1k
model:
  class_path: vidcap.methods.SCSSL
  init_args:
    warmup_epochs: 8
    joint_learning_rate: 1.6e-3  # a fifth of the warm-up's, as in the paper
    views_per_step: 1
data:
  init_args:
    labelled_clips: 150
    unlabelled_batch_size: 64
trainer:
  max_epochs: 12
