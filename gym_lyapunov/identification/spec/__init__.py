"""Writing a fitted model as a spec that `design` runs as it is."""
