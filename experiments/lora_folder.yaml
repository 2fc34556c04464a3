# LoRA on a pretrained vision-language model, on your own clips: pass data.root=FOLDER.
extends: shared/lora
model:
  init_args:
    beam_size: 1  # beams are slow on paragraphs, and end them early
data:
  class_path: vidcap.data_modules.Folder
  init_args:
    batch_size: 16
trainer:
  max_epochs: 3
