"""The callback that logs control measures."""

from stable_baselines3 import SAC
from support.training import scalars

from sb3_ext import ControlCallback


def test_the_control_callback_works_with_a_stock_algorithm():
    SAC("MlpPolicy", "CartPoleLyapunov-v0", tensorboard_log="tb", seed=0).learn(40, ControlCallback(every=20))
    assert scalars("tb", "control/limit_violations") == [1, 1]
    assert scalars("tb", "satisfaction/upright") == [0, 0]
    assert 0 < scalars("tb", "reward_terms/fuzzy")[0] < 8 / 3
