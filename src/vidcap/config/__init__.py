"""From YAML files and overrides to an `Experiment`."""
