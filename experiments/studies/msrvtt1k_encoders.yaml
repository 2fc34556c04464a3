# APML's encoders on 600 real clips; sized for two cores.
base: supervised_msrvtt1k
seeds: [0, 1]
set:
  trainer.check_val_every_n_epoch: 6  # the last epoch only, as 100 clips cannot tell epochs apart
arms:
  global:
  semantic:
    set:
      model.encoders: [global, semantic]
      data.features.actions: {type: actions, of: appearance}
  local:
    set:
      model.encoders: [global, semantic, {type: local, size: 128, label_size: 32}]
      data.features.actions: {type: actions, of: appearance}
      data.features.objects: {type: scene_graph, size: 224, frames: 2}
