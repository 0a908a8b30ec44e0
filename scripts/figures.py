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
from importlib.resources import files
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.utils import LinearSchedule

import sb3_ext
from gym_lyapunov import Plant, Task, certify, load_controller, load_task, score, score_policy, simulate
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound
from gym_lyapunov.benchmark.references import tuned_references
from gym_lyapunov.controllers import LQR
from gym_lyapunov.envs.suite import JOBS, TUNED_FOLDER, reference_files
from gym_lyapunov.export import to_c
from gym_lyapunov.files import read_yaml
from gym_lyapunov.plants import pendulum
from sb3_ext.workflows.hyperparams import resolved

CONFIGS = Path(str(files("zoo_configs")))
WIDEST = 16  # times its present `good`, within which a classical controller's measure must lie
CLASSICAL_SCORE = 0.6  # where the suite's scales put the best classical controller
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
    """Write the suite's classical references, for the named jobs or for those that have none. Scores depend on them."""
    for name in names or [job for job in JOBS if not reference_files(job)]:
        task = load_task(name)
        for kind, controller in tuned_references(task).items():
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
        scores = [(score(task, controller), controller) for controller in tuned_references(task).values()]
        best, controller = max(scores, key=lambda pair: pair[0].min_satisfaction)
        bound = performance_bound(task, controller, best)
        assert bound is not None
        good, classical = (WIDEST * (1 - each.min_satisfaction) for each in (bound, best))
        bad = max(LEAST_BAD * good, good + (classical - good) / (1 - CLASSICAL_SCORE))
        print(f"{name}: good {good:.3g}, bad {bad:.3g}, classical {classical:.3g}", flush=True)


def maxmin(names: list[str], seeds: range) -> None:
    """MaxMinPPO at its defaults. The values are exact, from the policy's probabilities."""
    import mo_gymnasium

    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from toys import TwoStates

    def chances(model: Any, observations: Any) -> Any:
        return model.policy.get_distribution(torch.tensor(observations)).distribution.probs.numpy(force=True)

    def fruit(model: Any) -> float:
        reach = np.ones(1)
        tree = model.get_env().envs[0].unwrapped
        for depth in range(6):
            reach = (reach[:, None] * chances(model, [[depth, i] for i in range(2**depth)])).ravel()
        return float((reach @ [tree.get_tree_value([6, i]) for i in range(64)]).min())

    def fish(model: Any) -> float:
        moves = chances(model, [[0], [1]])
        place = np.array([0.0, 1.0])
        total = np.zeros(2)
        for _ in range(200):
            total = total + place * [0.1, 0.9]
            place = place @ moves
        return float(total.min())

    problems: dict[str, Any] = {
        "two-state": (TwoStates, "return", 30_000, lambda model: chances(model, [1])[0, 1]),
        "two-state-rule": (TwoStates, "state", 30_000, lambda model: chances(model, [1])[0, 1]),
        "fishwood": (lambda: mo_gymnasium.make("fishwood-v0"), "return", 150_000, fish),
        "fruit-tree": (lambda: mo_gymnasium.make("fruit-tree-v0", depth=6), "return", 299_000, fruit),
    }
    for name in names or problems:
        make, rule, steps, value = problems[name]
        values = [value(sb3_ext.MaxMinPPO("MlpPolicy", make(), rule=rule, seed=seed).learn(steps)) for seed in seeds]
        print(name, steps, np.round(values, 3), f"median {np.median(values):.3f}", flush=True)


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
        algo = "aplr_ppo" if config.stem.startswith("chen") else config.stem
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
        for job in (design, tuned, thresholds, maxmin, crane, plain, backends, zoo, proofs, jobs, export)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=figures)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    torch.set_num_threads(1)
    figures[options.job](options.names, range(options.seeds))
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10:.0f} MB")
