# Does training in bf16 cost accuracy? A small grounded GRU on 3,151 clips of MSR-VTT, each way.
base: supervised_msrvtt_half
arms:
  float32:
  bf16:
    set: {trainer.precision: bf16-mixed}
