# APML's global, semantic and local encoders.
model:
  init_args:
    # Departs from the paper: the attribute predictor is cross-fitted in five folds (`folds: 1` is the paper's).
    # Ours: a frame's local description is the mean of its nodes.
    encoders: [global, semantic, local]
data:
  init_args:
    features:
      actions: {type: actions, of: appearance}  # departs: zero-shot from SigLIP, not ECO's classifier
      # Departs: DETR with COCO's classes, and attributes and relations by rule, in place of Faster R-CNN and
      # Visual Genome's labels. `scene_graph_vg` trains classifiers for those.
      objects: {type: scene_graph, model: facebook/detr-resnet-50, objects: 10}
