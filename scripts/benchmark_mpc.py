"""Nonlinear MPC from do-mpc on two of the jobs: its score and its time per step, beside ours on the same cases.

It needs `pip install do-mpc`, which is no dependency of ours. The MPC has the true equations and the limits. An
extended Kalman filter gives it the state and the varied parameters, and it predicts over the dead time. Its weights,
horizon and filter are searched on the tuning cases. It is not asked for any margins.
"""

import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import casadi as ca
import numpy as np

import sb3_ext
from gym_lyapunov import Task, load_task
from gym_lyapunov.analysis.scoring.case_samples import Cases, final_cases, tuning_cases
from gym_lyapunov.analysis.scoring.scores import ramps, score
from gym_lyapunov.loop import Process
from gym_lyapunov.symbolic import trace

with warnings.catch_warnings(action="ignore"):  # of its optional parts
    import do_mpc

JOBS = ("reactor", "quadrotor")
_CORNERS, _INSIDE = 8, 4  # cases of each scenario
_ROUNDS, _TUNING_SHARE = 1, 0.3  # of the search; and of the horizon, in its runs
_LIMIT_SHARE, _EXACT = 0.95, 1e-4  # the second is the noise of an exact sensor, in its scale


class Settings(NamedTuple):
    """The weights are relative to the targets' scaled errors."""

    horizon: float = 24  # samples
    others: float = 1e-3  # on the other states
    effort: float = 1e-3
    moves: float = 1e-3
    drift: float = 1e-2  # of each parameter in a sample, as a fraction of its range


_FACTORS = Settings(horizon=1.5, others=8, effort=8, moves=8, drift=4)


class Peer:
    def __init__(self, task: Task, settings: Settings) -> None:
        self._task = task
        self._settings = settings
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
        low, high = task.operating_point.x + _LIMIT_SHARE * (plant.state_limits - task.operating_point.x)
        beyond = ca.vertcat(low - x, x - high) / np.tile(task.scaling.x, 2)
        mpc.set_nl_cons("limits", beyond, ub=0, soft_constraint=True, penalty_term_cons=1e3)
        self._known = mpc.get_tvp_template()
        mpc.set_tvp_fun(lambda _: self._known)
        mpc.setup()

    def take_over(
        self, x: np.ndarray, u: np.ndarray, params: np.ndarray
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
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
            on_its_way = np.clip(mpc.make_step(estimate[:n, None]).ravel(), *task.plant.input_limits)
            return on_its_way

        return control


def judged(task: Task, settings: Settings, cases: Cases, steps: int) -> tuple[float, float]:
    """The worst satisfaction, not cut off at 0 and 1, and the seconds of a step."""
    process = Process(task.plant, task.loop_setup)
    peer = Peer(task, settings)
    card = task.scorecard
    advance = trace(lambda state, u: process.advance(state, u)[0], process.layout.size, task.plant.n_inputs)
    measure = trace(process.measure, process.layout.size)
    seconds = []
    worst = np.inf
    for case, box in zip(*cases, strict=True):
        setting = task.loop_setup.case_layout.resolve_all(case)
        state = process.begin(setting, task.operating_point.u).state
        control = peer.take_over(setting.x, setting.u, setting.before)
        tally = card.open(process.about_nominal_equilibrium(state, setting.u)[0])
        for step in range(steps):
            begun = time.perf_counter()
            u = control(measure(state), setting.targets)
            seconds.append(time.perf_counter() - begun)
            state = advance(state, u)
            if not task.plant.inside(process.true_state(state)):
                return -np.inf, float(np.median(seconds))
            tally = card.update(tally, step, *process.about_nominal_equilibrium(state, u)[::-1])
        worst = min(worst, ramps(task, card.measures(tally, steps))[task.case_set.judged[box]].min())
    return float(worst), float(np.median(seconds))


def some(cases: Cases, corners: int, inside: int) -> Cases:
    """Of each scenario's cases, in which the corners come first."""
    groups = [np.flatnonzero(cases.box == box) for box in np.unique(cases.box)]
    return cases.rows(np.concatenate([np.r_[rows[:corners], rows[len(rows) - inside :]] for rows in groups]))


def tuned(task: Task) -> Settings:
    """Each setting in turn moves up or down, for as long as that helps."""
    cases = tuning_cases(task, 100)
    steps = round(_TUNING_SHARE * task.steps)
    cases = cases.rows(
        np.concatenate([np.flatnonzero(cases.box == box)[:4] for box in range(len(task.case_set.boxes))])
    )
    best = Settings()
    value, _ = judged(task, best, cases, steps)
    for name in Settings._fields * _ROUNDS:
        for factor in (getattr(_FACTORS, name), 1 / getattr(_FACTORS, name)):
            start = best
            while value < 1:
                trial = best._replace(**{name: getattr(best, name) * factor})
                if (found := judged(task, trial, cases, steps)[0]) <= value:
                    break
                best = trial
                value = found
            if best is not start:
                break
    return best


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)  # from CasADi, on how do-mpc uses NumPy
    print("| Job | Controller | Score | Step in Python |\n|---|---|--:|--:|")
    for job in JOBS:
        task = load_task(job)
        cases = some(final_cases(task), _CORNERS, _INSIDE)
        settings = tuned(task)
        peer = f"do-mpc, horizon {round(settings.horizon)}"
        worst, seconds = judged(task, settings, cases, task.steps)
        print(f"| `{job}` | {peer} | {np.clip(worst, 0, 1):.3f} | {1e3 * seconds:.2g} ms |")
        for name, controller in sb3_ext.design(task, only="lqr,learned", proof_budget=0).controllers.items():
            y = controller.rest_reading[: len(controller.measured)]
            begun = time.perf_counter()
            for _ in range(task.steps):
                controller(y)
            each = 1e3 * (time.perf_counter() - begun) / task.steps
            print(f"| | {name} | {score(task, controller, cases).min_satisfaction:.3f} | {each:.2g} ms |", flush=True)


if __name__ == "__main__":
    main()
