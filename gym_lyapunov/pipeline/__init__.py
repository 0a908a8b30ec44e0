"""The main job: from a task to scored, proved and exported controllers. `stages.py` runs its stages in order.

It needs no torch. `sb3_ext.design` is the same job with the learned controller among the methods.
"""

from gym_lyapunov.pipeline.entry_point import Design, design
from gym_lyapunov.pipeline.methods import Candidate, DesignContext, Method

__all__ = ["Candidate", "Design", "DesignContext", "Method", "design"]
