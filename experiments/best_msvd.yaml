# Our best recipe on MSVD. Not yet run at full size: its width, rate and epochs are first guesses.
extends: [apml_msvd_light, shared/best]
model:
  init_args:
    dropout: 0.4
    learning_rate: 1e-3
data:
  init_args:
    batch_size: 128
    min_word_count: 3
trainer:
  max_epochs: 8
