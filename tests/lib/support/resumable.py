"""Training runs that the durability tests start, stop and resume, here or as `python resumable.py MODE`."""

import os
import sys

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env as sb3_vec_env
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecNormalize

from sb3_ext import APLRPPO, MaxMinFuzzyAC, MaxMinPPO, PeriodicCallback, make_vec_env

CRANE = {"horizon": 3.1, "t_min": 0.5, "t_max": 9, "start": {"x": [-0.1, 0.1], "theta": [-0.06, 0.06]}}
PPO = {"n_steps": 64, "batch_size": 32, "n_epochs": 2, "learning_rate": LinearSchedule(1e-3, 0, 1)}
RUNS = {
    "aplr": (APLRPPO, lambda: gym.make("CartPoleLyapunov-v0"), PPO),
    "aplr_torch": (APLRPPO, lambda: VecNormalize(sb3_vec_env("Pendulum-v1", 2)), {**PPO, "backend": "torch"}),
    "maxmin": (MaxMinPPO, lambda: make_vec_env("OverheadCraneMO-v0", 2, **CRANE), PPO),
    "fuzzy": (MaxMinFuzzyAC, lambda: gym.make("OverheadCraneSupervisor-v0", **CRANE), {"desired_level": 1}),
}
STEPS = 1536


class Signal(PeriodicCallback):
    def __init__(self, number):
        super().__init__(333)
        self.number = number

    def on_period(self):
        os.kill(os.getpid(), self.number)


def fresh(name):
    algorithm, make, settings = RUNS[name]
    return algorithm("MlpPolicy", make(), seed=5, checkpoint_path=f"{name}_stopped", **settings)


def resumed(name, file):
    algorithm, make, _ = RUNS[name]
    return algorithm.load(file, make()).resume()


if __name__ == "__main__":
    if sys.argv[1] == "resume":
        for name in RUNS:
            resumed(name, f"{name}_stopped").save(f"{name}_finished")
    else:
        fresh(sys.argv[1]).learn(STEPS, Signal(int(sys.argv[2])))
