# Fine-tunes model.init_from on its own consensus captions, so that beam search finds them.
model:
  class_path: vidcap.methods.Distillation
  init_args:
    use_unlabelled: false
    dropout: 0.2
    learning_rate: 1e-3
    consensus: 0
data:
  init_args:
    batch_size: 128
    captions_per_clip: 1
    steps_per_epoch: 200
trainer:
  max_epochs: 1
