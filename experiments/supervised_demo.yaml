# Cross-entropy on generated clips; a few minutes on two cores.
model:
  class_path: vidcap.methods.Supervised
  init_args:
    width: 96
    dropout: 0.1
    learning_rate: 3e-3
    beam_size: 3
data:
  class_path: vidcap.data_modules.Demo
  init_args:
    features:
      appearance: {type: image, model: timm/resnet18.a1_in1k, size: 64}
    frames: 8
    views: 2
    batch_size: 32
    min_word_count: 1
    max_words: 12
trainer:
  max_epochs: 8
  gradient_clip_val: 5.0
