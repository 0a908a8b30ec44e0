"""`pareto_front` beside MORL-Baselines: the seconds that each needs for the best final hypervolume of the peers.

    PYTHON scripts/benchmark_front.py [ENV...] [--seeds N] [--seconds S]

PYTHON needs this package and `morl-baselines==1.3.0`, which is no dependency of ours. Everything runs on one core, with
undiscounted returns. A peer trains for S seconds, and is measured between slices of its training, off the clock.
"""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from functools import partial
from statistics import median
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gymnasium as gym
import mo_gymnasium
import numpy as np
import torch
from morl_baselines.multi_policy.capql.capql import CAPQL
from morl_baselines.multi_policy.gpi_pd.gpi_pd_continuous_action import GPIPDContinuousAction
from morl_baselines.multi_policy.multi_policy_moqlearning.mp_mo_q_learning import MPMOQLearning
from morl_baselines.multi_policy.pareto_q_learning.pql import PQL
from morl_baselines.multi_policy.pcn.pcn import PCN

from gym_lyapunov import hypervolume
from sb3_ext import pareto_front

Env = gym.Env[np.ndarray, np.ndarray]
Policy = Callable[[np.ndarray], np.ndarray]
Slices = Iterator[Callable[[], list[np.ndarray]]]
"""Trains a peer for a slice, and then yields the function that measures its front."""


class Problem(NamedTuple):
    """An env, the reference point, our budget, and the peers that take its spaces."""

    keywords: dict[str, float]
    reference: list[float]
    steps: int
    runs: int
    peers: dict[str, Callable[[Callable[[], Env], np.ndarray, int], Slices]]


def returns_of(env: Env, policy: Policy) -> np.ndarray:
    """Those of one episode, without any shaping."""
    observation, _ = env.reset(seed=0)
    rewards = []
    while True:
        observation, reward, terminated, truncated, info = env.step(policy(observation))
        rewards.append(info.get("satisfaction_change", reward))
        if terminated or truncated:
            return np.asarray(np.sum(rewards, axis=0))


def pareto_q_learning(make: Callable[[], Env], reference: np.ndarray, seed: int) -> Slices:
    """Random actions serve it best here. Its own estimate of the front is taken on trust."""
    agent = PQL(make(), reference, gamma=1.0, final_epsilon=1.0, seed=seed, log=False)
    while True:
        agent.train(agent.global_step + 500, make(), reference)
        yield lambda: list(map(np.array, agent.get_local_pcs(0)))


def gpi_linear_support(make: Callable[[], Env], reference: np.ndarray, seed: int) -> Slices:
    """Tabular Q-learning for one weight after another, with generalised policy improvement."""
    settings = {"learning_rate": 1.0, "gamma": 0.999, "initial_epsilon": 1.0, "epsilon_decay_steps": 2000}
    agent = MPMOQLearning(make(), weight_selection_algo="gpi-ls", use_gpi_policy=True, seed=seed, log=False, **settings)
    env = make()
    while True:
        agent.train(2000, env, reference, timesteps_per_iteration=2000, num_eval_episodes_for_front=1)
        yield lambda: [returns_of(env, partial(agent.eval, w=w)) for w in agent.linear_support.weight_support]


def capql(make: Callable[[], Env], reference: np.ndarray, seed: int) -> Slices:
    """Soft actor-critic that is conditioned on the weights, with small networks and little entropy."""
    agent = CAPQL(make(), 1e-3, 0.97, net_arch=[64, 64], alpha=0.005, seed=seed, log=False, device="cpu")
    env = make()
    weights = np.linspace([0, 1], [1, 0], 11, dtype=np.float32)
    while True:
        agent.train(2000, env, reference, eval_freq=10**9)
        yield lambda: [returns_of(env, partial(agent.eval, w=w)) for w in weights]


def conditioned_network(make: Callable[[], Env], reference: np.ndarray, seed: int) -> Slices:
    """Pareto conditioned networks, which imitate their best episodes. Each slice starts from new random ones."""
    env = make()
    size = len(reference)
    agent = PCN(env, np.full(size + 1, 0.1), 1e-2, gamma=1.0, batch_size=256, seed=seed, log=False, device="cpu")
    while True:
        agent.train(agent.global_step + 5000, make(), reference, num_er_episodes=50, max_buffer_size=200)
        yield lambda: list(agent.evaluate(env, np.full(size, 100.0), n=64)[0])


def gpi_continuous(make: Callable[[], Env], reference: np.ndarray, seed: int) -> Slices:
    """TD3 that is conditioned on the weights, with generalised policy improvement, small networks and no model."""
    settings = {"net_arch": [64, 64], "gradient_updates": 1, "dyna": False, "learning_starts": 500}
    agent = GPIPDContinuousAction(make(), 1e-3, 0.97, seed=seed, log=False, device="cpu", **settings)
    env = make()
    weights = np.linspace([0, 1], [1, 0], 11, dtype=np.float32)
    agent.set_weight_support(list(weights[::5]))
    while True:
        agent.train_iteration(2000, weights[5], list(weights[::5]), change_weight_every_episode=True)
        yield lambda: [returns_of(env, partial(agent.eval, w=w)) for w in weights]


# GPI-LS is left out on the fruit tree, where one of its slices can take minutes.
PROBLEMS = {
    "deep-sea-treasure-v0": Problem(
        {}, [0, -50], 100_000, 24, {"PQL": pareto_q_learning, "GPI-LS": gpi_linear_support, "PCN": conditioned_network}
    ),
    "fruit-tree-v0": Problem({}, [0] * 6, 3000, 8, {"PQL": pareto_q_learning, "PCN": conditioned_network}),
    "OverheadCraneTightMO-v0": Problem(
        {"hold": 10, "episode": 6}, [0, 0], 4_000_000, 12, {"CAPQL": capql, "GPI-LS": gpi_continuous}
    ),
}
Curve = list[tuple[float, float]]
"""Seconds, and the hypervolume by then."""


def peer_curve(slices: Slices, reference: np.ndarray, seconds: float) -> Curve:
    """A peer keeps every point that it has ever had, as `pareto_front` does."""
    curve = [(0.0, 0.0)]
    points = [reference]
    while curve[-1][0] < seconds:
        began = time.process_time()
        with redirect_stdout(None):
            measure = next(slices)
        spent = curve[-1][0] + time.process_time() - began
        points += measure()
        curve.append((spent, hypervolume(points, reference)))
    return curve


def our_curve(name: str, problem: Problem, seed: int) -> Curve:
    """The time before the search, and the measuring of policies, are on the clock."""
    began = time.process_time()
    settings = {"reference": problem.reference, "runs": problem.runs, "env_kwargs": problem.keywords}
    clock: list[float] = []
    front = pareto_front(
        name,
        problem.steps,
        seed=seed,
        workers=1,
        progress=lambda *_: clock.append(time.process_time() - began),
        **settings,  # type: ignore[arg-type]
    )
    return [(at, hypervolume(each.returns, front.reference)) for at, each in zip(clock[1:], front.history, strict=True)]


def seconds_to(curve: Curve, volume: float) -> float:
    """When a curve first comes within rounding of this hypervolume, and lies above 0."""
    return next((seconds for seconds, reached in curve if reached > volume * (1 - 1e-5)), np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    torch.set_num_threads(1)
    pareto_front("fruit-tree-v0", 1, runs=0, workers=1)  # loads the kernels
    print("| Env | Algorithm | Final hypervolume | Seconds to the best peer's |\n|---|---|--:|--:|")
    for name in options.envs:
        problem = PROBLEMS[name]
        reference = np.array(problem.reference, dtype=np.float64)
        make = partial(mo_gymnasium.make, name, **problem.keywords)  # type: ignore[arg-type]
        seeds = range(options.seeds)
        curves = {
            peer: [peer_curve(train(make, reference, seed), reference, options.seconds) for seed in seeds]
            for peer, train in problem.peers.items()
        }
        best = max(median(curve[-1][1] for curve in own) for own in curves.values())
        curves["`pareto_front`"] = [our_curve(name, problem, seed) for seed in seeds]
        for algorithm, own in curves.items():
            final = median(curve[-1][1] for curve in own)
            seconds = median(seconds_to(curve, best) for curve in own)
            print(f"| `{name}` | {algorithm} | {final:.5g} | {seconds:.2f} |", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, chdir(folder):  # PCN saves its weights unasked
        main()
