# APML on MSR-VTT with the paper's settings.
extends: apml_msrvtt_light
