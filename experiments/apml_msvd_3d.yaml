# apml_msvd with a Kinetics-400 video model for motion and actions. Not yet run with real weights.
extends: [apml_msvd, shared/video_model]
