"""numba kernels for PPO's rollout and update, on plain arrays. The torch code is their reference."""
