# Departs from APML's paper: VideoMAE takes the place of ECO's 3D branch, and gives the action distribution.
data:
  init_args:
    features:
      motion: {type: video, model: MCG-NJU/videomae-base-finetuned-kinetics}
      actions: {type: actions, of: motion}
