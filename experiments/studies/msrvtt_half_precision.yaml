# Does training in bf16 cost accuracy? One epoch of a small grounded GRU on 3,151 clips of MSR-VTT, each way.
base: supervised_msrvtt_half
set: {trainer.max_epochs: 1}
arms:
  float32:
  bf16:
    set: {trainer.precision: bf16-mixed}
