"""Your own learning algorithm on one of the envs, with its policy judged like any other controller.

The algorithm is the cross-entropy method on a linear policy. Each of the vector env's copies runs one candidate.
"""

import gymnasium as gym
import numpy as np

from gym_lyapunov import LQR, check_margins, load_task, score

POPULATION = 64
ELITE = 8
GENERATIONS = 15
STEPS = 100


def returns(envs: gym.vector.VectorEnv, weights: np.ndarray, seed: int) -> np.ndarray:
    """Of each row of `weights` in its first episode. All start from the same state, so that only they differ."""
    observations, _ = envs.reset(seed=[seed] * POPULATION)
    totals = np.zeros(POPULATION)
    running = np.ones(POPULATION, dtype=bool)
    for _ in range(STEPS):
        actions = np.sum(weights * observations, axis=1, keepdims=True).clip(-1, 1)
        observations, rewards, terminated, truncated, _ = envs.step(actions)
        totals += running * rewards
        running &= ~(terminated | truncated)
    return totals


envs = gym.make_vec("CartPoleLyapunov-v0", POPULATION)
rng = np.random.default_rng(0)
mean = np.zeros(2)
deviation = np.ones(2)
for generation in range(GENERATIONS):
    candidates = rng.normal(mean, deviation, (POPULATION, 2))
    elite = candidates[np.argsort(-returns(envs, candidates, generation))[:ELITE]]
    mean = elite.mean(axis=0)
    deviation = elite.std(axis=0)

# The env observes the state, and an action of 1 is the largest force. So the policy is a state feedback.
task = load_task("cartpole")
controller = LQR(**task.frame, gain=-task.plant.input_limits[1] * mean[None])
print("gains:", controller.gain.round(1))
print("score:", score(task, controller).min_satisfaction)
print("has its margins:", check_margins(task, controller).met)
