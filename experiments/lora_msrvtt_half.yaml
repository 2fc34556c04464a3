# LoRA on a pretrained vision-language model, on half of MSR-VTT's training clips; for two cores. It needs the videos.
extends: shared/lora
model:
  init_args:
    learning_rate: 4e-4
    clip_dropout: 0.05
    length_penalty: 0.7
data:
  class_path: vidcap.data_modules.MSRVTTHalf
  init_args:
    max_words: 20
    batch_size: 60
    captions_per_clip: 10
    steps_per_epoch: 525  # half of the captions
trainer:
  max_epochs: 1
