"""What every other folder builds on: batches, clips, errors, files and parts named in YAML."""
