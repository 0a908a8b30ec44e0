"""One rollout and one update in torch. They are the reference for the kernels."""
