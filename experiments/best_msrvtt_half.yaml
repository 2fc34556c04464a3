# Our best recipe on half of MSR-VTT's training clips; for two cores.
extends: [supervised_msrvtt_half, shared/best]
