# APML on MSR-VTT with the paper's settings and its three encoders.
extends: [apml_msrvtt_light, shared/three_encoders]
