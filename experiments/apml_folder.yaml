# APML on your own clips: pass data.root=FOLDER, which holds the videos and captions.csv.
extends: supervised_folder
model:
  class_path: vidcap.methods.APML
  init_args:
    decoders: [gru, gru]
    # Frame masking needs several captions a clip. If you have them, add: masking: {type: hard, frames: 2}
data:
  init_args:
    views: 2  # each is one more pass of the backbone; 0 leaves plain mutual learning
