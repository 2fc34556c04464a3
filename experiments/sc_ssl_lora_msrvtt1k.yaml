# SC-SSL on a pretrained model, with 60 labelled and 540 unlabelled real clips; sized for two cores.
extends: lora_msrvtt1k
model:
  class_path: vidcap.methods.SCSSL
  init_args:
    warmup_epochs: 1
    joint_learning_rate: 1.4e-4  # a fifth of the warm-up's, as in the paper
data:
  init_args:
    labelled_clips: 60
    steps_per_epoch: null
    unlabelled_batch_size: 8
    views: 1
trainer:
  max_epochs: 2
