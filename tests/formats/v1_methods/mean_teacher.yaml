extends: base.yaml
model:
  class_path: vidcap.methods.MeanTeacher
  init_args: {warmup_epochs: 0, warmup_steps: 10, joint_learning_rate: 0.02, unlabelled_weight: 1.0, augmentation: random_drop, drop_probability: 0.4}
data: {views: 2, labelled_clips: 5, unlabelled_batch_size: 3}
