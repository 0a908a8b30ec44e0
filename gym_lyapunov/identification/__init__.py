"""System identification: from logs to a model with ranges, and a spec to design on."""
