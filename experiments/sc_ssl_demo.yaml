# SC-SSL on generated clips, a quarter of them labelled; a few minutes on two cores.
extends: supervised_demo
model:
  class_path: vidcap.methods.SCSSL
  init_args:
    warmup_epochs: 16
    joint_learning_rate: 5e-4
data:
  init_args:
    labelled_clips: 60
    unlabelled_batch_size: 64
trainer:
  max_epochs: 24
