# APML's claims where a 512-wide model overfits: 339 MSVD clips, ResNet-18, 16 frames and 10 views.
base: apml_msvd_part
arms:
  independent:
    set: &alone {model.class_path: vidcap.methods.Supervised, model.decoders: [gru]}
  independent2:
    seed_offset: 1000
    set: {<<: *alone, model.ensemble_with: ["@independent"], model.report: ensemble}
  temporal:
    set: {<<: *alone, model.encoders: [temporal]}
  masked:
    set: {<<: *alone, model.masking: {type: hard, frames: 4}}
  autoaugment:
    set: {<<: *alone, model.random_view: true}
  autoaugment2:
    seed_offset: 1000
    set: {<<: *alone, model.random_view: true, model.ensemble_with: ["@autoaugment"], model.report: ensemble}
  mutual:
    set: {model.views_per_step: 0}
    systems: [ensemble]
  apml:
    systems: [ensemble]
  apml_masked:
    set: {model.masking: {type: hard, frames: 4}}
    systems: [ensemble]
  apml_tenth:
    set: {model.mimicry_weight: 0.0177, model.intrinsic_weight: 0.0177}
  apml_tenfold:
    set: {model.mimicry_weight: 1.77, model.intrinsic_weight: 1.77}
