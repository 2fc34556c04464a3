# APML on MSVD with the paper's settings.
extends: apml_msvd_light
