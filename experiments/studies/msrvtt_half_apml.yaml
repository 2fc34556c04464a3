# APML's claims on 3,151 clips of MSR-VTT, with the paper's ungrounded GRUs and one view; sized for two cores.
base: supervised_msrvtt_half
set:
  model.width: 128
  model.grounding: null
  model.learning_rate: 8e-3
  data.frames: 2
  data.views: 1
arms:
  independent:
  independent2:
    seed_offset: 1000
    set: {model.ensemble_with: ["@independent"]}
    systems: [ensemble]
  mutual:
    set: {model.class_path: vidcap.methods.APML, model.views_per_step: 0, model.mimicry_weight: 0.63}
    systems: [decoder0, ensemble]
  apml:
    set: {model.class_path: vidcap.methods.APML, model.views_per_step: 1}
    systems: [decoder0, ensemble]
