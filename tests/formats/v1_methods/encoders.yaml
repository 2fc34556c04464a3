extends: base.yaml
model:
  encoders: [global, {type: semantic, attributes: 6, hidden: 4, folds: 2}, {type: local, size: 4, label_size: 1}]
  decoders: [lstm]
  masking: {type: soft, objective: paper, width: 4}
data:
  features:
    actions: {type: actions, of: appearance, file: actions.npy, by_row: true}
    objects: {type: scene_graph, objects: 2, file: objects.npy, by_row: true}
