"""Saving and resuming: the file, the state of the envs, and the record of how a model was made."""
