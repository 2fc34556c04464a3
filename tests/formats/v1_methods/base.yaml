model:
  class_path: vidcap.methods.Supervised
  init_args: {width: 8, dropout: 0.1, learning_rate: 0.05, beam_size: 3, sentence_model: bert}
data:
  class_path: vidcap.data_modules.Folder
  init_args:
    root: clips
    features:
      appearance: {type: image, model: siglip, size: 16}
    frames: 3
    batch_size: 8
    steps_per_epoch: 20
    min_word_count: 1
    max_words: 8
trainer: {max_epochs: 2, log_every_n_steps: 1, accelerator: cpu}
