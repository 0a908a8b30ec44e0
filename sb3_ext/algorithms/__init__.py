"""The algorithms, as small variations on the shared rollout and update."""
