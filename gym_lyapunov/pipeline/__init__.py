"""The main job: from a task to scored, proved and exported controllers. It needs no torch.

`sb3_ext.design` is the same job with the learned controller among the methods.
"""

from gym_lyapunov.pipeline.design import Design, design

__all__ = ["Design", "design"]
