# APML on MSVD with the paper's settings and its three encoders.
extends: [apml_msvd_light, shared/three_encoders]
