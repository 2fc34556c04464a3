# Attribute and relation classifiers for the local encoder, trained on Visual Genome.
# To use them: data.features.objects.classifiers=runs/scene_graph_vg
model:
  class_path: vidcap.methods.SceneGraphClassifiers
  init_args:
    learning_rate: 5e-4
data:
  class_path: vidcap.data_modules.VisualGenome
  init_args:
    detector: facebook/detr-resnet-50
    objects: 150
    attributes: 300
    relations: 50
    num_workers: 4
trainer:
  max_epochs: 10  # ours
