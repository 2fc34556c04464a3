# Our best recipe from scratch, on 339 of MSVD's training clips; for two cores. lora_msvd_part scores higher.
extends: best_msvd
data:
  class_path: vidcap.data_modules.MSVDPart
  init_args:
    frames: 4
