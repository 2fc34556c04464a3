# LoRA on a pretrained vision-language model, on your own clips: pass data.root=FOLDER.
extends: shared/lora
data:
  class_path: vidcap.data_modules.Folder
  init_args:
    batch_size: 16
trainer:
  max_epochs: 3
