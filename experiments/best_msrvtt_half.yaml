# Our best recipe on half of MSR-VTT's training clips: a grounded GRU and consensus search; sized for two cores.
extends: supervised_msrvtt_half
model:
  init_args:
    width: 320
    dropout: 0.4
    learning_rate: 4e-3
    weight_decay: 0.2
    consensus: 384
trainer:
  max_epochs: 5
