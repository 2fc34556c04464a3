# Our best recipe on 600 real clips, with and without consensus search; sized for two cores.
base: best_msrvtt1k
arms:
  best:
    systems: [decoder0]
  beam_search:
    decode: "@best"
    set: {model.consensus: 0}
