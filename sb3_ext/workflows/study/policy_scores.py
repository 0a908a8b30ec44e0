"""A study's columns for a policy on a job of the suite."""

from collections.abc import Mapping

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_lyapunov.benchmark import PolicyScore, score_policy
from gym_lyapunov.controllers import Controller
from gym_lyapunov.report.study import MEAN, ROBUST

Columns = dict[str, float | bool | None]


def policy_columns(policy: BaseAlgorithm | Controller, env_id: str, keywords: Mapping[str, object]) -> Columns:
    """Score a policy as `score_policy` does.

    Args:
        policy: The trained model, or a classical controller.
        env_id: The id of a task's env.
        keywords: That env's keywords.

    Returns:
        The worst and the mean score, whether it is robust, and each objective's worst measure. None means "never".
    """
    result: PolicyScore = score_policy(env_id, policy, **keywords)
    measures = {f"worst {name}": value if np.isfinite(value) else None for name, value in result.measures.items()}
    return {"score": result.score, MEAN: result.mean, ROBUST: result.robust, **measures}
