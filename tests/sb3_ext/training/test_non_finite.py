"""A value that is not finite is named before it reaches the weights."""

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from support.toy_envs import Constant
from support.training import BACKENDS, SHORT_ROLLOUTS, weights

from gym_lyapunov import NonFiniteError
from sb3_ext import APLRPPO, MaxMinFuzzyAC, MaxMinPPO


@BACKENDS
@pytest.mark.parametrize(
    ("algorithm", "normal", "fault", "what"),
    [
        (APLRPPO, 1.0, (0, np.nan), "a reward"),
        (APLRPPO, 1.0, (np.inf, 1.0), "an observation"),
        (MaxMinPPO, [1, 2], (0, [1, np.nan]), "a reward"),
    ],
)
def test_one_bad_value_names_its_env_and_step_before_any_weight_changes(backend, algorithm, normal, fault, what):
    faults = iter([{}, {5: fault}])
    model = algorithm(
        "MlpPolicy", sb3_vec_env(lambda: Constant(normal, faults=next(faults)), 2), backend=backend, **SHORT_ROLLOUTS
    )
    before = weights(model)
    with pytest.raises(NonFiniteError, match=f"env 1 gave {what} that is not finite at step 10"):
        model.learn(64)
    np.testing.assert_array_equal(weights(model), before)


def test_bad_values_inside_the_kernels_and_the_fuzzy_learner():
    model = APLRPPO(
        "MlpPolicy", gym.make("CartPoleLyapunov-v0", fuzzy_weight=1e300), backend="compiled", **SHORT_ROLLOUTS
    )
    before = weights(model)
    with pytest.raises(NonFiniteError, match=r"env 0 .* at step 1\."):
        model.learn(64)
    np.testing.assert_array_equal(weights(model), before)
    fuzzy = MaxMinFuzzyAC("FuzzyPolicy", Constant([1, 2], faults={7: (0, [np.nan, 0])}), inputs={0: (-1, 1)})
    with pytest.raises(NonFiniteError, match="at step 7"):
        fuzzy.learn(64)
    assert np.isfinite(weights(fuzzy)).all()


@BACKENDS
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflowing_gradient_never_reaches_the_weights(backend):
    model = APLRPPO("MlpPolicy", Constant(1e30), backend=backend, **SHORT_ROLLOUTS)
    before = weights(model)
    with pytest.raises(NonFiniteError, match="gradient"):
        model.learn(16)
    np.testing.assert_array_equal(weights(model), before)
