# APML's claims on 600 real clips: mutual learning, augmented views and frame masking; sized for two cores.
base: supervised_msrvtt1k
set:
  trainer.check_val_every_n_epoch: 6  # the last epoch only, as 100 clips cannot tell epochs apart
arms:
  independent:
  independent2:
    seed_offset: 1000
    set: {model.ensemble_with: ["@independent"]}
    systems: [ensemble]
  augmented:
    set: {model.random_view: true}
  mutual:
    set: {model.class_path: vidcap.methods.APML, model.views_per_step: 0}
    systems: [decoder0, ensemble]
  apml:
    set: {model.class_path: vidcap.methods.APML, model.views_per_step: 1}
    systems: [decoder0, ensemble]
  apml_consensus:
    decode: "@apml"
    set: {model.report: ensemble, model.consensus: 128}
  random_mask:
    set: {model.masking: {type: random, frames: 2}}
  soft_mask:
    set: {model.masking: {type: soft}, model.sentence_model: &bert sentence-transformers/all-MiniLM-L6-v2}
  hard_mask:
    set: {model.masking: {type: hard, frames: 2}, model.sentence_model: *bert}
  soft_mask_paper:
    set: {model.masking: {type: soft, objective: paper}, model.sentence_model: *bert}
  hard_mask_paper:
    set: {model.masking: {type: hard, frames: 2, objective: paper}, model.sentence_model: *bert}
