"""Measures the figures in docs/results.md. Seeds count from 0; the defaults were tuned on seeds from 100.

.venv/bin/python scripts/figures.py FIGURE [NAME...] [--seeds N]; --help lists the figures.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.optimize import linprog
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import DummyVecEnv

import sb3_ext
from gym_lyapunov import Plant, Task, certify, load_controller, load_task, score, score_policy, simulate
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound
from gym_lyapunov.analysis.statistics import median
from gym_lyapunov.benchmark.references import TUNERS, tuned_references
from gym_lyapunov.controllers import LQR
from gym_lyapunov.envs.suite import JOBS, TUNED_FOLDER, reference_files, tuned_file
from gym_lyapunov.export import to_c
from gym_lyapunov.files import read_yaml
from gym_lyapunov.plants import pendulum
from sb3_ext.callbacks.evaluation import run_episodes
from sb3_ext.workflows.hyperparams import resolved

CONFIGS = Path(str(files("zoo_configs")))
EPISODES = 4000  # over which a stochastic policy's returns are averaged
WIDEST = 6  # times its present `good`, within which a classical controller's measure must lie
CLASSICAL_SCORE = 0.6  # where the suite's scales put the controller of `base="tuned"`
WITHOUT_A_BOUND = 0.7  # of the classical measure, where no bound can be computed. `bad` is then about twice `good`
LEAST_BAD = 2  # times `good`, so that no scale is narrower than that
TIMER = """#include <stdio.h>
#include <time.h>
#include "c.h"
int main(void) {
    controller_state s; REAL x[CONTROLLER_STATES] = {0}, u[CONTROLLER_INPUTS]; clock_t begun = clock();
    controller_reset(&s);
    for (int i = 0; i < 1000000; ++i) { x[0] = (REAL)(i % 1000) / 1000; controller_step(&s, x, u); }
    printf("%.0f ns", 1e3 * (double)(clock() - begun) / CLOCKS_PER_SEC);
}"""


def design(names: list[str], seeds: range) -> None:
    """Each controller's score, measures and margins in the papers' specs, and a proof of the learned one."""
    tasks = {name: load_task(name) for name in ("cartpole", "cartpole-fast", "crane", "crane-tight", "pendulum")}
    tasks["no-margins"] = tasks["cartpole-fast"].changed(margins="none")
    for name in names or tasks:
        for seed in seeds:
            found = sb3_ext.design(task := tasks[name], seed=seed, proof_budget=0)
            learned = found.controllers["learned"]
            result = found.result
            for key, row in result["controllers"].items():
                print(
                    name, seed, key, f"{row['min_satisfaction']:.3f}", row["measures"], "margins:", row["has_margins"]
                )
            proof = certify(task, learned, 30, region=False)
            training = result["stages"].get("Training", 0)
            print(f"  use {found.recommended}; limit {result['limit']['min_satisfaction']:.3f};", end=" ")
            print(f"trained for {training:.1f} s; learned: {proof.outcome} in {proof.seconds} s", flush=True)
            if name == "cartpole":
                run = simulate(task, learned, np.radians(np.c_[-60:60:1201j, np.zeros(1201)]), 120)
                times = simulate(task, learned, task.shown_starts).metrics("angle", 0.1)["settle"]
                held = run.within_limits.all() and np.abs(run["angle"][:, 40:]).max() < 0.1
                print(f"  from 60 and -20 degrees {np.round(times, 2)}; holds 1,201 starts for 2,400 steps: {held}")


def tuned(names: list[str], seeds: range) -> None:
    """Write those of the suite's classical references that are missing. Scores depend on them, so none is replaced."""
    for name in names or JOBS:
        task = load_task(name)
        for kind, controller in tuned_references(task, TUNERS.keys() - reference_files(name).keys()).items():
            controller.save(TUNED_FOLDER / f"{name}.{kind}.json")
            result = score_policy(f"{JOBS[name].env}-v1", controller)
            print(name, kind, f"{result.score:.3f} {result.mean:.3f}", result.robust, result.measures, flush=True)


def thresholds(names: list[str], seeds: range) -> None:
    """The factors on each job's present `good` that give its `good` and `bad`, by the rule in docs/suite.md."""
    for name in names or JOBS:
        task = load_task(name)
        # On this scale, a score s means that every measure is within WIDEST (1 - s) times its present `good`.
        wide = {
            key: each.model_copy(update={"good": 0.0, "bad": WIDEST * each.good})
            for key, each in task.objectives.items()
        }
        task = task.changed(objectives=wide)
        controller = load_controller(tuned_file(name))
        best = score(task, controller)
        bound = performance_bound(task, controller, best)
        classical = WIDEST * (1 - best.min_satisfaction)
        good = WITHOUT_A_BOUND * classical if bound is None else WIDEST * (1 - bound.min_satisfaction)
        bad = max(LEAST_BAD * good, good + (classical - good) / (1 - CLASSICAL_SCORE))
        print(
            f"{name}: good {good:.3g}, bad {bad:.3g}, classical {classical:.3g}; has a bound: {bound is not None}",
            flush=True,
        )


def maxmin(names: list[str], seeds: range) -> None:
    """MaxMinPPO at its defaults: the smallest expected return of its last policy, on the scale that it was given."""
    import mo_gymnasium

    sys.path.append(str(Path(__file__).parent.parent / "tests" / "lib"))
    from support.toy_envs import TwoStates

    def scale(*ends: tuple[float, float]) -> dict[str, object]:
        return {"satisfaction": [{"bad": bad, "good": good} for bad, good in ends]}

    problems: dict[str, tuple[str | None, int, dict[str, Any]]] = {
        "two-state": (None, 30_000, {}),
        "two-state-rule": (None, 30_000, {"rule": "state"}),
        "fishwood": ("fishwood-v0", 150_000, {}),
        "fruit-tree": ("fruit-tree-v0", 299_000, {}),
        "treasure": ("deep-sea-treasure-v0", 150_000, scale((0, 23.7), (-19, -1))),
        "concave-treasure": ("deep-sea-treasure-concave-v0", 150_000, scale((0, 124), (-19, -1))),
        "resources": ("resource-gathering-v0", 150_000, scale((-1, 0), (0, 1), (0, 1))),
    }
    for name in names or problems:
        env_id, steps, settings = problems[name]
        make = TwoStates if env_id is None else partial(mo_gymnasium.make, env_id)
        episodes = EPISODES // 8 if name == "fishwood" else EPISODES  # its episodes are long
        values = []
        for seed in seeds:
            model = sb3_ext.MaxMinPPO("MlpPolicy", make(), seed=seed, **settings).learn(steps)
            found = sb3_ext.evaluate_objectives(model, DummyVecEnv([make] * 32), episodes, seed=seed)
            values.append(found.min_of_means)
        known = getattr(make().unwrapped, "pareto_front", None)
        optimum = "" if known is None else f"; optimum {best_mixture(model.satisfaction_of(np.array(known(1.0)))):.3f}"
        print(name, steps, np.round(values, 3), f"median {np.median(values):.3f}{optimum}", flush=True)


def best_mixture(returns: np.ndarray) -> float:
    """The largest smallest return of any mixture of some policies, by a linear program."""
    n_policies, n_objectives = returns.shape
    at_most = np.c_[-returns.T, np.ones(n_objectives)]  # the unknowns are the mixture, and then its smallest return
    bounds = [*[(0, 1)] * n_policies, (None, None)]
    adding_up = [np.r_[np.ones(n_policies), 0]]
    return float(-linprog(np.r_[np.zeros(n_policies), -1], at_most, np.zeros(n_objectives), adding_up, 1, bounds).fun)


def reacher(names: list[str], seeds: range) -> None:
    """MaxMinPPO at its defaults on mo-reacher-v5, which needs MuJoCo: 100 steps, with returns discounted by 0.99."""
    import mo_gymnasium

    make = partial(mo_gymnasium.make, "mo-reacher-v5", max_episode_steps=100)
    values = []
    for seed in seeds:
        model = sb3_ext.MaxMinPPO("MlpPolicy", make(), seed=seed).learn(150_000)
        runs = run_episodes(model, DummyVecEnv([make] * 32), 64, deterministic=False, seed=seed)
        rewards = np.array([[step["vector_reward"] for step in steps] for steps in runs])
        values.append((0.99 ** np.arange(100) @ rewards).mean(axis=0).min())
    print(np.round(values, 2), f"mean {np.mean(values):.2f}")


def aplr(names: list[str], seeds: range) -> None:
    """APLRPPO at its defaults on other people's envs, and with aplr=False: the mean of the last training episodes."""
    budgets = {
        "Acrobot-v1": 40_000,
        "CartPole-v1": 40_000,
        "Pendulum-v1": 200_000,
        "MountainCarContinuous-v0": 40_000,
        "FrozenLake-v1": 100_000,
    }
    for name in names or budgets:
        cells = []
        for on in (True, False):
            models = (sb3_ext.APLRPPO("MlpPolicy", name, aplr=on, seed=seed).learn(budgets[name]) for seed in seeds)
            last = -100 if name == "FrozenLake-v1" else -20  # its returns are 0 or 1
            returns = [np.mean([each["r"] for each in list(model.ep_info_buffer or ())[last:]]) for model in models]
            cells.append("{:.3g} [{:.3g}, {:.3g}]".format(*median(returns)))
        print(f"| `{name}` | {budgets[name]:,} | {' | '.join(cells)} |", flush=True)


def crane(names: list[str], seeds: range) -> None:
    """MaxMinPPO on the force, from scratch, with the shipped config."""
    config = resolved(read_yaml(CONFIGS / "maxmin_ppo.yml")["OverheadCraneMO-v0"])
    steps, n_envs, shared = (config.pop(key) for key in ("n_timesteps", "n_envs", "env_kwargs"))
    specs: dict[str, Any] = {
        "crane": {"t_min": 10, "t_max": 20},
        "crane-tight": {"t_min": 1.5, "t_max": 4, "horizon": 6},
    }
    for name in names or specs:
        for seed in seeds:
            begun = time.monotonic()
            env = sb3_ext.make_vec_env("OverheadCraneMO-v0", n_envs, **shared, **specs[name])
            model = sb3_ext.MaxMinPPO(env=env, seed=seed, **config).learn(steps)
            result = score(load_task(name), sb3_ext.to_controller(model))  # over the whole 20 s
            print(name, seed, result.satisfaction, f"{time.monotonic() - begun:.0f} s", flush=True)


def plain(names: list[str], seeds: range) -> None:
    """MaxMinPPO on the crane with no keyword at all."""
    for seed in seeds:
        begun = time.monotonic()
        model = sb3_ext.MaxMinPPO("MlpPolicy", gym.make("OverheadCraneMO-v0"), seed=seed)
        found = sb3_ext.evaluate_objectives(model.learn(1_000_000), gym.make("OverheadCraneMO-v0"), episodes=1)
        print(seed, np.round(found.means, 3), f"{time.monotonic() - begun:.0f} s", flush=True)


def backends(names: list[str], seeds: range) -> None:
    """The mean training return of 40-step cart-pole episodes, after 60,000 steps under each backend."""
    settings: dict[str, Any] = {"n_steps": 32, "batch_size": 256, "n_epochs": 4, "gamma": 0.9}
    for backend in ("compiled", "torch"):
        returns = []
        for seed in seeds:
            env = sb3_ext.make_vec_env("CartPoleLyapunov-v0", 64, max_episode_steps=40)
            model = sb3_ext.APLRPPO(
                "MlpPolicy", env, LinearSchedule(2e-3, 0, 1), seed=seed, backend=backend, **settings
            )
            returns.append(np.mean([episode["r"] for episode in model.learn(60_000).ep_info_buffer or ()]))
        print(backend, f"mean {np.mean(returns):.2f}, standard error {np.std(returns, ddof=1) / len(seeds) ** 0.5:.2f}")


def zoo(names: list[str], seeds: range) -> None:
    """Each shipped config to its end on seed 0: the last and the best evaluation, and the time of the command."""
    for config in sorted(CONFIGS.glob("*.yml")):
        algo = "aplr_ppo" if config.stem.startswith("chen") else config.stem.removesuffix("_tuned")
        for env, settings in read_yaml(config).items():
            wanted = not names or any(f"{config.stem}:{env}".startswith(name) for name in names)
            if not wanted or env.startswith(tuple(job.env for job in JOBS.values())):  # the suite has its own study
                continue
            with tempfile.TemporaryDirectory() as folder:
                episodes = 1 if "Crane" in env else 5  # the crane has one start
                flags = f"--algo {algo} --env {env} --seed 0 --num-threads 1 --eval-episodes {episodes}"
                flags += f" --n-eval-envs {episodes} --eval-freq {settings['n_timesteps'] // 5}"
                line = [
                    sys.executable,
                    "-m",
                    "gym_lyapunov",
                    "zoo",
                    "train",
                    *flags.split(),
                    "-conf",
                    str(config),
                    "-f",
                    folder,
                ]
                begun = time.monotonic()
                subprocess.run(line, check=True, stdout=subprocess.DEVNULL)
                results = np.load(next(Path(folder).rglob("evaluations.npz")))["results"].mean(axis=1)
            cells = f"{settings['n_timesteps']:,} | {results[-1]:.4g} | {results.max():.4g}"
            print(f"| `{config.name}` | `{env}` | {cells} | {time.monotonic() - begun:.0f} |", flush=True)


def proofs(names: list[str], seeds: range) -> None:
    """The pendulum of Wu et al. (NeurIPS 2023), and the crane from a box around the paper's start."""
    limits: dict[str, Any] = {"states": {"angle": (-12, 12), "rate": (-12, 12)}, "inputs": {"torque": (-6, 6)}}
    params = {"mass": 0.15, "length": 0.5, "damping": 0.1}
    plant = Plant(pendulum.dynamics, dt=0.05, method="euler", params=params, **limits)
    objectives = {"fast": {"settle": "angle", "band": 0.05, "good": 0.2, "bad": 2}}
    task = Task(plant, horizon=5, start={"angle": (-2, 2), "rate": (-2, 2)}, objectives=objectives)
    learned = sb3_ext.design(task, only="learned", proof_budget=0)
    print("untouched:", learned.result["learning"]["untouched"], "gain:", learned.result["learning"]["gain"])
    starts = np.random.default_rng(0).uniform(-12, 12, (100_000, 2))
    for name, controller in (("LQR", LQR.design(plant, [1, 1], 1)), ("learned", learned.controller)):
        proof = certify(task, controller)
        runs = (simulate(task, controller, part, 10) for part in np.split(starts, 10))
        good = np.concatenate([run.within_limits & (np.abs(run.x[:, -1]).max(axis=1) < 1e-3) for run in runs])
        print(f"{name}: {proof.volume:.1f} proved of {576 * good.mean():.1f} simulated, in {proof.seconds} s;", end=" ")
        print(f"{(proof.contains(starts) & ~good).sum()} proved starts fail", flush=True)
    box = {"x": (0.99, 1.01), "x_dot": (-0.01, 0.01), "theta": (0.69, 0.71), "theta_dot": (-0.01, 0.01)}
    for spec, only in (("crane", "lqr,learned"), ("crane-tight", "lqr,learned")):
        for name, controller in sb3_ext.design(spec, only=only, proof_budget=0).controllers.items():
            proof = certify(load_task(spec).changed(start=box), controller, 25)
            print(f"{spec}, {name}: {proof.outcome}, {proof.share:.0%} in {proof.seconds} s", flush=True)


def jobs(names: list[str], seeds: range) -> None:
    """A proof with a budget of 25 s of what each of these run folders recommends. They are named JOB-SEED."""
    for folder in map(Path, names):
        best = json.loads((folder / "result.json").read_text())["recommended"]
        task = load_task(folder.name.rsplit("-", 1)[0])
        proof = certify(task, folder / "controllers" / f"{best}.json", 25, region=False)
        print(f"{task.name}, {best}: {proof.label} in {proof.seconds} s", flush=True)
        proof.save(folder / "certificates" / f"{best}.json")


def export(names: list[str], seeds: range) -> None:
    """The time of a C step under `cc -O2`, and the object's code and tables, for controller files."""
    for name in names:
        for real in ("double", "float"):
            with tempfile.TemporaryDirectory() as folder:
                to_c(load_controller(name), Path(folder, "c"), real == "float")
                Path(folder, "main.c").write_text(TIMER.replace("REAL", real))
                steps = "cc -std=c99 -O2 -c c.c && cc -O2 main.c c.o -lm && ./a.out && size c.o"
                words = subprocess.run(
                    steps, shell=True, cwd=folder, check=True, capture_output=True, text=True
                ).stdout.split()
            print(f"{name}, {real}: {words[0]} ns, {words[-3]} bytes")


if __name__ == "__main__":
    figures = {
        job.__name__: job
        for job in (design, tuned, thresholds, maxmin, reacher, aplr, crane, plain, backends, zoo, proofs, jobs, export)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=figures)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    figures[options.job](options.names, range(options.seeds))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MB")
