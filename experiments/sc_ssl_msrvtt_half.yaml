# SC-SSL on 600 labelled and 2,551 unlabelled clips of MSR-VTT; sized for two cores.
extends: supervised_msrvtt_half
model:
  class_path: vidcap.methods.SCSSL
  init_args:
    dropout: 0.4
    weight_decay: 0.2
    warmup_epochs: 4
    joint_learning_rate: 1.2e-3  # a fifth of the warm-up's, as in the paper
data:
  init_args:
    frames: 2
    views: 1
    labelled_clips: 600
    batch_size: 128
    unlabelled_batch_size: 64
    min_word_count: 3
trainer:
  max_epochs: 6
