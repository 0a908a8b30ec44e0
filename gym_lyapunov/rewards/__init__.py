"""Rewards, as pure functions that can be traced."""

from gym_lyapunov.rewards.lyapunov import LyapunovFuzzy, cartpole_rules, lyapunov_function

__all__ = ["LyapunovFuzzy", "cartpole_rules", "lyapunov_function"]
