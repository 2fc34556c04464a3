"""The experiments that ship with vidcap, as YAML files."""
