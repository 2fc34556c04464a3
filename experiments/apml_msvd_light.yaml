# APML on MSVD with the paper's settings and the global encoder alone.
extends: shared/apml_paper
model:
  init_args:
    # The paper's 1000, for a KL averaged over its 5,663 words.
    mimicry_weight: 0.177
    intrinsic_weight: 0.177
data:
  class_path: vidcap.data_modules.MSVD
