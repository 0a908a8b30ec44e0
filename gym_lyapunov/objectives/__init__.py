"""A spec's time-domain objectives, measured one sample at a time.

Training rewards, tuning and reported scores all use these running measures, so they cannot disagree.
"""

from gym_lyapunov.objectives.objective import Objective, ramp, satisfaction
from gym_lyapunov.objectives.scorecard import Scorecard

__all__ = ["Objective", "Scorecard", "ramp", "satisfaction"]
