# The highest CIDEr that we reach on 600 real clips: grounded APML, its ensemble and consensus search; for two cores.
extends: supervised_msrvtt1k
model:
  class_path: vidcap.methods.APML
  init_args:
    width: 192
    dropout: 0.4
    decoders: [gru, gru]
    views_per_step: 1  # of two, each weighted as a whole view, so more would also strengthen the KL terms
    grounding: appearance
    learning_rate: 6e-3
    weight_decay: 0.2
    report: ensemble
    consensus: 128
trainer:
  check_val_every_n_epoch: 6  # the last epoch only, as 100 clips cannot tell epochs apart
