# APML's global, semantic and local encoders.
model:
  init_args:
    encoders: [global, semantic, local]
data:
  init_args:
    features:
      actions: {type: actions, of: appearance}  # zero-shot
      objects: {type: scene_graph, model: facebook/detr-resnet-50, objects: 10}
