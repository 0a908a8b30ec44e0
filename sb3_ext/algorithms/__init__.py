"""The algorithms: two variants of PPO, analytic policy gradients, and a fuzzy actor-critic."""
