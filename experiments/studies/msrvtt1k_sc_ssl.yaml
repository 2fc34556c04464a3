# SC-SSL against supervised training with the same labelled steps, on 150 labelled real clips.
base: sc_ssl_msrvtt1k
share_warmup: true
arms:
  supervised:
    set: {model.class_path: vidcap.methods.LabelledOnly}
  sc_ssl:
