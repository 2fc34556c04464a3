# SC-SSL's claims with 150 labelled and 450 unlabelled real clips; sized for two cores.
base: sc_ssl_msrvtt1k
share_warmup: true
set:
  trainer.check_val_every_n_epoch: 4  # the last epoch only, as 100 clips cannot tell epochs apart
arms:
  supervised:
    set: {model.class_path: vidcap.methods.LabelledOnly}
  sc_ssl:
  sc_ssl_smaller:
    set: {model.reward: smaller}
  pseudo_label:
    set: {model.class_path: vidcap.methods.PseudoLabel}
  pi_model:
    set: {model.class_path: vidcap.methods.PiModel, model.unlabelled_weight: 2.5}
  mean_teacher:
    set: {model.class_path: vidcap.methods.MeanTeacher, model.unlabelled_weight: 2.5}
  uda:
    set: {model.class_path: vidcap.methods.UDA, model.unlabelled_weight: 0.5}
  supervised_longer:
    set: {model.class_path: vidcap.methods.LabelledOnly, trainer.max_epochs: 20, trainer.check_val_every_n_epoch: 12}
  sc_ssl_longer:
    set: {trainer.max_epochs: 20, trainer.check_val_every_n_epoch: 12}
