# Do 2,551 unlabelled clips help 600 labelled ones? SC-SSL, its best baseline and distillation; sized for two cores.
base: sc_ssl_msrvtt_half
share_warmup: true
arms:
  supervised:
    set: {model.class_path: vidcap.methods.LabelledOnly}
  sc_ssl:
  sc_ssl_smaller:
    set: {model.reward: smaller, model.unlabelled_weight: 0.4}
  uda:
    set: {model.class_path: vidcap.methods.UDA, model.unlabelled_weight: 0.5}
  teacher_consensus:
    decode: "@supervised"
    set: {model.consensus: 64}
  distilled_labelled:
    set: &labelled
      <<: &student
        model.class_path: vidcap.methods.Distillation
        model.init_from: "@supervised"
        model.dropout: 0.2
        model.learning_rate: 1e-3
        data.captions_per_clip: 1
        data.steps_per_epoch: 200
        trainer.max_epochs: 1
      model.use_unlabelled: false
      model.teacher_captions: 8
      data.batch_size: 160
  distilled:
    set: &unlabelled
      <<: *student
      data.batch_size: 32
      data.unlabelled_batch_size: 128
  teacher_consensus_256:
    decode: "@supervised"
    set: {model.consensus: 256}
  distilled_labelled_256:
    set:
      <<:
        - &stronger
          model.teacher_consensus: 256
          model.dropout: 0.4
          model.learning_rate: 2e-3
          data.steps_per_epoch: 500
        - *labelled
  distilled_256:
    set:
      <<: [*stronger, *unlabelled]
      model.teacher_captions: 4
