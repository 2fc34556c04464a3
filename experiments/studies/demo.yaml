# Supervised training against APML on generated clips; some minutes on two cores.
base: apml_demo
seeds: [0, 1]
arms:
  supervised:
    set: {model.class_path: vidcap.methods.Supervised, model.decoders: [gru], model.masking: null}
  apml:
    systems: [ensemble]
