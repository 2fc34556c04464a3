# Our best recipe on your own clips: pass data.root=FOLDER, which holds the videos and captions.csv.
extends: [supervised_folder, shared/best]
model:
  init_args:
    dropout: 0.4
    learning_rate: 3e-3
    consensus: 0  # which scores a higher CIDEr, but breaks sentences, above all after few clips
