# A pretrained vision-language model with no training, scored on your own clips: pass data.root=FOLDER.
extends: shared/zero_shot
model:
  init_args:
    beam_size: 1  # beams are slow on paragraphs, and end them early
data:
  class_path: vidcap.data_modules.Folder
