"""Rewards and objectives, as pure functions that can be traced."""

from gym_lyapunov.rewards.lyapunov import LyapunovFuzzy, cartpole_rules, lyapunov_function
from gym_lyapunov.rewards.objectives import Objective, Scorecard, satisfaction

__all__ = ["LyapunovFuzzy", "Objective", "Scorecard", "cartpole_rules", "lyapunov_function", "satisfaction"]
