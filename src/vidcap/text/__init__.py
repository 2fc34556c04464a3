"""Captions as words and as token ids."""
