# A pretrained vision-language model with no training, scored on your own clips: pass data.root=FOLDER.
extends: shared/zero_shot
data:
  class_path: vidcap.data_modules.Folder
