# Our best recipe on 600 real clips, with and without consensus search; sized for two cores.
base: best_msrvtt1k
arms:
  best:
    systems: [decoder0]
  beam_search:  # the same weights, as one step at a learning rate of 0 changes nothing
    set: {model.consensus: 0, model.init_from: "@best", model.learning_rate: 0.0, trainer.max_steps: 1}
