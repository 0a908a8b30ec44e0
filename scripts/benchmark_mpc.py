"""Our MPC beside do-mpc's on two of the jobs: the scores on the same cases, and the time of a step.

It needs a C compiler and `pip install do-mpc`, which is no dependency of ours. The peer has the true equations and the
limits. An extended Kalman filter gives it the state and the varied parameters, and it predicts over the dead time. Its
weights, horizon and filter are searched on the tuning cases. It is not asked for any margins.
"""

import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov import Controller, Task, load_controller, load_task, score, to_c
from gym_lyapunov.analysis.scoring.case_samples import Cases, final_cases, tuning_cases
from gym_lyapunov.analysis.scoring.responses import response
from gym_lyapunov.analysis.scoring.scores import ramps
from gym_lyapunov.benchmark.episodes import run_episodes
from gym_lyapunov.envs.suite import reference_files
from gym_lyapunov.envs.task import TaskEnv
from gym_lyapunov.synthesis.mpc.tuner import tune_mpc

with warnings.catch_warnings(action="ignore"):  # of its optional parts
    import do_mpc

JOBS = ("reactor", "quadrotor")
_CORNERS = 4  # cases of each scenario
_INSIDE = 2
_TUNED_CORNERS = 3
_HORIZON_FRACTION = 0.35  # of the spec's horizon, by which every controller here has settled
_LIMIT_FRACTION = 0.95
_EXACT = 1e-4  # the noise of an exact sensor, in its scale
_REPLAY = """#include <stdio.h>
#include <time.h>
#include "c.h"
static const double readings[][CONTROLLER_STATES + CONTROLLER_TARGETS] = {READINGS};
int main(void) {
    const int steps = sizeof readings / sizeof *readings, runs = 1000;
    controller_state state; double u[CONTROLLER_INPUTS]; clock_t begun = clock();
    for (int run = 0; run < runs; ++run) {
        controller_reset(&state);
        for (int k = 0; k < steps; ++k) {
            controller_set_target(&state, readings[k] + CONTROLLER_STATES);
            controller_step(&state, readings[k], u);
        }
    }
    printf("%g", (double)(clock() - begun) / CLOCKS_PER_SEC / runs / steps);
}"""


class Settings(NamedTuple):
    """The weights are relative to the targets' scaled errors."""

    horizon: float = 24  # samples
    others: float = 1e-3  # on the other states
    effort: float = 1e-3
    moves: float = 1e-3
    drift: float = 1e-2  # of each parameter in a sample, as a fraction of its range


_FACTORS = Settings(horizon=1.5, others=8, effort=8, moves=8, drift=4)
Control = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Peer:
    def __init__(self, task: Task, settings: Settings) -> None:
        self._task = task
        self._settings = settings
        self.seconds: list[float] = []  # of each call of its solver
        plant = task.plant
        self._step = plant.sampled(task.varied).step
        model = do_mpc.model.Model("discrete")
        x, u = (
            model.set_variable(kind, kind[1], (size, 1))
            for kind, size in (("_x", plant.n_states), ("_u", plant.n_inputs))
        )
        known = model.set_variable("_tvp", "known", (self._step.n_in, 1))  # the equilibrium, and the parameters
        model.set_rhs("x", self._step.function(ca.vertcat(x, u, known[len(plant.signals) :])))
        model.setup()

        self._mpc = mpc = do_mpc.controller.MPC(model)
        mpc.settings.n_horizon = round(settings.horizon)
        mpc.settings.t_step = plant.dt
        mpc.settings.supress_ipopt_output()
        away = (ca.vertcat(x, u) - known[: len(plant.signals)]) / np.r_[task.scaling.x, task.scaling.u]
        weights = np.array([1.0 if name in task.target else settings.others for name in plant.states])
        _, to_go = task.scaling.regulator(weights, np.full(plant.n_inputs, settings.effort))
        running = ca.dot(np.r_[weights, [settings.effort] * plant.n_inputs], away**2)
        mpc.set_objective(mterm=ca.bilin(to_go, away[: plant.n_states]), lterm=running)
        mpc.set_rterm(u=settings.moves / task.scaling.u**2)
        mpc.bounds["lower", "_u", "u"], mpc.bounds["upper", "_u", "u"] = plant.input_limits
        low, high = task.operating_point.x + _LIMIT_FRACTION * (plant.state_limits - task.operating_point.x)
        beyond = ca.vertcat(low - x, x - high) / np.tile(task.scaling.x, 2)
        mpc.set_nl_cons("limits", beyond, ub=0, soft_constraint=True, penalty_term_cons=1e3)
        self._known = mpc.get_tvp_template()
        mpc.set_tvp_fun(lambda _: self._known)
        mpc.setup()

    def take_over(self, x: np.ndarray, u: np.ndarray, params: np.ndarray) -> Control:
        """In steady operation its filter has converged. Gives `(y, moved targets) -> u`."""
        task = self._task
        mpc = self._mpc
        n = len(x)
        read = np.eye(n + len(params))[[task.signals.index(name) for name in task.sensed]]
        noise = np.diag(
            np.maximum([each.noise for each in task.sensed.values()], _EXACT * read[:, :n] @ task.scaling.x) ** 2
        )
        drift = np.diag(
            np.r_[_EXACT * task.scaling.x, self._settings.drift * np.ptp(task.corner_points.params, axis=0)] ** 2
        )
        estimate = np.r_[x, params]
        spread = drift
        on_its_way = u
        mpc.reset_history()
        mpc.x0 = x
        mpc.u0 = u
        mpc.set_initial_guess()

        def control(y: np.ndarray, targets: np.ndarray) -> np.ndarray:
            nonlocal estimate, spread, on_its_way
            gain = spread @ read.T @ np.linalg.inv(read @ spread @ read.T + noise)
            x, params = np.split(estimate + gain @ (y - read @ estimate), [n])
            slopes = np.eye(len(estimate))
            slopes[:n] = np.delete(self._step.jacobian(x, on_its_way, params), n + np.arange(len(u)), axis=1)
            estimate = np.r_[self._step(x, on_its_way, params), params]  # both jobs have one sample of dead time
            spread = slopes @ (spread - gain @ read @ spread) @ slopes.T + drift
            rest = task.trim.at(np.r_[params, targets][None])
            self._known["_tvp", :, "known"] = ca.DM(np.r_[rest.x[0], rest.u[0], params])
            begun = time.perf_counter()
            on_its_way = np.clip(mpc.make_step(estimate[:n, None]).ravel(), *task.plant.input_limits)
            self.seconds.append(time.perf_counter() - begun)
            return on_its_way

        return control


def judged(task: Task, settings: Settings, cases: Cases) -> tuple[float, float]:
    """The peer's worst satisfaction, not cut off at 0 and 1, and the median seconds of its step."""
    model = TaskEnv(task=task, reward="tracking", progress=False).model
    peer = Peer(task, settings)
    low, high = task.plant.input_limits
    worst = np.inf
    for row, case in enumerate(cases.values):
        start = task.loop_setup.case_layout.resolve_all(case)
        control = peer.take_over(start.x, start.u, start.before)

        def policy(observations: np.ndarray, control: Control = control) -> np.ndarray:
            reading = model.features.center + model.features.scale * observations[0]
            return (2 * (control(*np.split(reading, [len(task.sensed)])) - low) / (high - low) - 1)[None]

        measures = run_episodes(model, policy, cases.rows(np.array([row]))).measures
        worst = min(worst, ramps(task, np.array([measures.get(name, 0.0) for name in task.objectives])).min())
    return float(worst), float(np.median(peer.seconds))


def seconds_in_c(task: Task, controller: Controller, case: np.ndarray) -> float:
    """The mean time of a step under `cc -O2`, on the readings of one run."""
    readings = response(task, controller, case, task.steps).reading
    with tempfile.TemporaryDirectory() as folder:
        to_c(controller, Path(folder, "c"))
        rows = ",\n".join("{" + ", ".join(map(repr, row)) + "}" for row in readings.tolist())
        Path(folder, "main.c").write_text(_REPLAY.replace("READINGS", rows))
        subprocess.run(["cc", "-std=c99", "-O2", "main.c", "c.c", "-lm"], cwd=folder, check=True)
        return float(subprocess.check_output(["./a.out"], cwd=folder))


def some(cases: Cases, corners: int, inside: int) -> Cases:
    """Of each scenario's cases, in which the corners come first."""
    groups = [np.flatnonzero(cases.box == box) for box in np.unique(cases.box)]
    return cases.rows(np.concatenate([np.r_[rows[:corners], rows[len(rows) - inside :]] for rows in groups]))


def tuned(task: Task) -> Settings:
    """Each setting in turn moves up or down, for as long as that helps."""
    cases = some(tuning_cases(task, 100), _TUNED_CORNERS, 0)
    best = Settings()
    value, _ = judged(task, best, cases)
    for name in Settings._fields:
        for factor in (getattr(_FACTORS, name), 1 / getattr(_FACTORS, name)):
            start = best
            while value < 1:
                trial = best._replace(**{name: getattr(best, name) * factor})
                if (found := judged(task, trial, cases)[0]) <= value:
                    break
                best = trial
                value = found
            if best is not start:
                break
    return best


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # from CasADi, on how do-mpc uses NumPy
    print("| Job | Controller | Score | Step |\n|---|---|--:|--:|")
    for job in JOBS:
        whole = load_task(job)
        task = whole.changed(horizon=round(_HORIZON_FRACTION * whole.steps) * whole.plant.dt)
        cases = some(final_cases(task), _CORNERS, _INSIDE)
        settings = tuned(task)
        worst, seconds = judged(task, settings, cases)
        peer = f"do-mpc, horizon {round(settings.horizon)}"
        print(f"| `{job}` | {peer} | {np.clip(worst, 0, 1):.3f} | {1e6 * seconds:,.0f} us |", flush=True)
        ours = {
            "Ours, without margins": tune_mpc(whole.with_margins("none")).controller,
            "Ours, with its margins": load_controller(reference_files(job)["mpc"]),
        }
        for name, controller in ours.items():
            step = 1e6 * seconds_in_c(task, controller, cases.values[0])
            print(f"| | {name} | {score(task, controller, cases).min_satisfaction:.3f} | {step:.2g} us |", flush=True)


if __name__ == "__main__":
    main()
