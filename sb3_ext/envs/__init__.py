"""Our envs, and vector rewards, as SB3 takes them."""
