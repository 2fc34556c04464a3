# Our best recipe on half of MSR-VTT's training clips; for two cores.
extends: [supervised_msrvtt_half, shared/best]
model:
  init_args:
    match_weight: 0.4
