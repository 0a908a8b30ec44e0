"""numba kernels on plain arrays: PPO's rollout and update, whose reference is the torch code, and the fuzzy learner."""
