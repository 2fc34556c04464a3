# Cross-entropy on 600 real clips; sized for two cores.
model:
  class_path: vidcap.methods.Supervised
  init_args:
    width: 128
    learning_rate: 8e-3
    schedule: cosine
    beam_size: 3
data:
  class_path: vidcap.data_modules.MSRVTT1k
  init_args:
    features:
      appearance:
        type: image
        model: google/siglip-base-patch16-224
        # Features that you already have are imported, which saves an hour and a half on two cores.
        file: siglip_plain.h5
        view_files: [siglip_aug1.h5, siglip_aug2.h5]
        compute_if_absent: true
    frames: 8
    views: 2
    batch_size: 128
    captions_per_clip: 4
    min_word_count: 3
    max_words: 20
trainer:
  max_epochs: 6
  gradient_clip_val: 5.0
