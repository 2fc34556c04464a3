# APML at the paper's width, frames and views, on ResNet-18 features of 339 MSVD clips; minutes on a GPU.
extends: [apml_msvd_light, shared/msvd_part_resnet]
model:
  init_args:
    views_per_step: 1
    masking: null
    learning_rate: 2e-3
trainer:
  max_epochs: 5
