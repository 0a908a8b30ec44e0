"""The score of any policy on a task's env, beside the classical controllers on the same cases."""

from gym_lyapunov.benchmark.scores import PolicyScore, Results, score_policy

__all__ = ["PolicyScore", "Results", "score_policy"]
