# Our best recipe on half of MSR-VTT's training clips: a grounded GRU, then a fluent CIDEr reward; for two cores.
extends: supervised_msrvtt_half
model:
  init_args:
    width: 320
    dropout: 0.4
    learning_rate: 4e-3
    weight_decay: 0.2
stages:
  - {type: SCST, share: 0.1666, learning_rate: 3e-4, schedule: cosine}  # the last epoch
trainer:
  max_epochs: 6
