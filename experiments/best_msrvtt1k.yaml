# Our best recipe on 600 real clips: grounded APML, its ensemble and consensus search; sized for two cores.
extends: [supervised_msrvtt1k, shared/best]
model:
  init_args:
    width: 192
    dropout: 0.4
    learning_rate: 6e-3
trainer:
  check_val_every_n_epoch: 6  # the last epoch only, as 100 clips cannot tell epochs apart
