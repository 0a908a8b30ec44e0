"""The papers' rewards as wrappers for any Gymnasium env. Each replaces the env's own reward.

`state` is a function from an observation to the state, measured from the point to regulate to; the default is the
observation itself. The env's own reward moves to `info["env_reward"]`.
"""

from gym_lyapunov.wrappers.base import Ending, RewardWrapper
from gym_lyapunov.wrappers.paper import FuzzyReward, LyapunovFuzzyReward, LyapunovReward, PaperReward
from gym_lyapunov.wrappers.satisfaction import SatisfactionReward

__all__ = [
    "Ending",
    "FuzzyReward",
    "LyapunovFuzzyReward",
    "LyapunovReward",
    "PaperReward",
    "RewardWrapper",
    "SatisfactionReward",
]
