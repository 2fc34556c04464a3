"""What every other folder builds on: batches, clips, files, runs' folders and parts named in YAML."""
