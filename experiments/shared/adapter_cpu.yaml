# What best_folder trains on few clips without a GPU: a LoRA adapter on SmolVLM2-256M, which sees two frames.
# best_folder trains for fewer epochs if clips have many captions, and searches paragraphs greedily.
extends: lora_folder
model:
  init_args:
    learning_rate: 4e-4
    beam_size: 3
data:
  init_args:
    frames: 2
    batch_size: auto
trainer:
  max_epochs: 3
