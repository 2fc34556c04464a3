# A LoRA adapter on a small pretrained vision-language model, which sees the middle frame of a clip.
model:
  class_path: vidcap.methods.Supervised
  init_args:
    decoders: [{type: lora, dtype: auto}]
    dropout: 0.0
    learning_rate: 7e-4
    schedule: cosine
    beam_size: 3
    length_penalty: 0.0  # the model is wordy enough
    all_systems: false
    perplexity_captions: 2
data:
  init_args:
    features:
      tokens:
        type: visual_tokens
        model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
        size: 512  # its own. At 256 it is nearly blind
        precision: auto
    frames: 1
    batch_size: 32
    captions_per_clip: 8  # which share one pass over the clip's tokens
    eval_batch_size: 32
trainer:
  gradient_clip_val: 1.0
