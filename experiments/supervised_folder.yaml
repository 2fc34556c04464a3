# Cross-entropy on your own clips: pass data.root=FOLDER, which holds the videos and captions.csv.
model:
  class_path: vidcap.methods.Supervised
  init_args:
    width: 192
    learning_rate: 1e-3
    beam_size: 3
data:
  class_path: vidcap.data_modules.Folder
  init_args:
    features:
      appearance: {type: image, model: google/siglip-base-patch16-224}
    frames: 8
    batch_size: 32
    steps_per_epoch: 50  # a pass over a small set is only a few steps
    min_word_count: 1  # and most of its words are rare
trainer:
  max_epochs: 12
  gradient_clip_val: 5.0
