# SC-SSL on your own clips: pass data.root=FOLDER and 'data.unlabelled=[FOLDER]'.
extends: supervised_folder
model:
  class_path: vidcap.methods.SCSSL
  init_args:
    warmup_epochs: 0
    warmup_steps: 300
    joint_learning_rate: 2e-4
    augmentation: random_drop  # needs no more features
    views_per_step: 2
data:
  init_args:
    unlabelled_batch_size: 64
