# apml_msrvtt with a Kinetics-400 video model for motion and actions. Not yet run with real weights.
extends: [apml_msrvtt, shared/video_model]
