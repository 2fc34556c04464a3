# The settings of "Augmented Partial Mutual Learning with Frame Masking for Video Captioning".
# Those marked "ours" are not given in the paper.
model:
  class_path: vidcap.methods.APML
  init_args:
    width: 512
    dropout: 0.3
    decoders: [gru, gru]
    masking: {type: hard, frames: 4, weight: 1.0}
    sentence_model: google-bert/bert-base-uncased
    learning_rate: 2e-4  # ours
    schedule: cosine  # ours
    beam_size: 5  # ours
data:
  init_args:
    features:
      appearance: {type: image, model: google/siglip-base-patch16-224}  # ours: ECO is on no model hub
    frames: 16
    views: 10
    batch_size: 64
    min_word_count: 5
    max_words: 30
    num_workers: 4
trainer:
  max_epochs: 20  # ours
  gradient_clip_val: 5.0  # ours
