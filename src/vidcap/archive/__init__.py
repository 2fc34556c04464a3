"""Captioning many files into one output, in a job that can be stopped, divided and carried on."""
