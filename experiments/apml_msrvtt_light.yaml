# APML on MSR-VTT with the paper's settings and the global encoder alone.
extends: shared/apml_paper
model:
  init_args:
    # The paper's 1000, for a KL averaged over its 8,781 words.
    mimicry_weight: 0.114
    intrinsic_weight: 0.114
data:
  class_path: vidcap.data_modules.MSRVTT
