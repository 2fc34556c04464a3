# APML's Table 4: its best single model and ensemble on MSR-VTT.
base: apml_msrvtt
arms:
  apml:
    set: {model.decoders: [gru, transformer]}
    systems: [ensemble]
paper:
  source: >-
    Table 4 of "Augmented Partial Mutual Learning with Frame Masking for Video Captioning"
  metrics: [BLEU-4, METEOR, ROUGE-L, CIDEr]
  rows:
    apml: [43.8, 30.3, 63.6, 52.2]
    apml/ensemble: [45.7, 31.4, 64.4, 52.7]
