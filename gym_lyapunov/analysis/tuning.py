"""PID and LQR tuned by differential evolution, to the same score, limits and starts as the learned controller."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy  # its stats module is slow to load, and loads on first use
from scipy.optimize import differential_evolution, linear_sum_assignment

from gym_lyapunov.analysis.search import UNSTABLE, Search
from gym_lyapunov.controllers import LQR, PID, Controller, Loop, frame
from gym_lyapunov.controllers.lqr import riccati_gains
from gym_lyapunov.tasks import Task

_BUDGET = 8e9
_POPULATION, _ROUNDS = 48, 6


class Tuned(NamedTuple):
    controller: Controller
    merit: float
    details: dict[str, Any]


class UnsuitedError(Exception):
    """This kind of controller cannot work on the plant. The message says why."""


def _evolve(
    search: Search, knobs_of: Callable[[np.ndarray], np.ndarray], guess: np.ndarray, seed: int
) -> tuple[np.ndarray, float]:
    """The best point of the unit cube, and its merit. The first population is half near `guess`, half everywhere."""
    rng = np.random.default_rng([seed, 2])
    near = guess + rng.normal(size=(_POPULATION // 2, len(guess))) * np.linspace(0, 0.15, _POPULATION // 2)[:, None]
    population = np.vstack(
        [near.clip(0, 1), scipy.stats.qmc.LatinHypercube(len(guess), rng=rng).random(_POPULATION // 2)]
    )
    generations = search.affordable(_BUDGET, 30 * _POPULATION, min(40 * len(guess), 120) * _POPULATION) // _POPULATION
    champions = [guess]
    for _ in range(_ROUNDS):
        result = differential_evolution(
            lambda points: -search(knobs_of(points.T)),
            [(0, 1)] * len(guess),
            strategy="randtobest1bin",
            maxiter=generations // _ROUNDS,
            tol=0,
            atol=1e-5,
            recombination=0.9,
            init=population,
            rng=rng,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        population = result.population
        champions.append(result.x)
        search.harden(knobs_of(result.x[None])[0])
    candidates = np.vstack([champions, population])
    index, value = search.best(knobs_of(candidates))
    return candidates[index], value


def tune_lqr(task: Task, seed: int = 0) -> Tuned:
    """Search the diagonals of Q and R, over twelve decades in scaled units."""
    scaling, n, m = task.scaling, task.plant.n_states, task.plant.n_inputs
    template = LQR(**frame(task.plant, task.rest), gain=np.zeros((m, n)))

    def weights(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = 10.0 ** (12 * points - 6)
        return values[:, :n], np.c_[np.ones(len(points)), values[:, n:]]

    def gains(points: np.ndarray) -> np.ndarray:
        q, r = weights(points)
        scaled = riccati_gains(scaling.a, scaling.b, q[:, None] * np.eye(n), r[:, None] * np.eye(m))
        return scaling.physical(scaled).reshape(len(points), m * n)

    search = Search(task, seed, lambda knobs: template.model_copy(update={"gain": knobs.reshape(m, n)}), m * n)
    point, value = _evolve(search, gains, np.full(n + m - 1, 0.5), seed)
    (q,), (r,) = weights(point[None])
    details = {"Q": (q / scaling.x**2).tolist(), "R": (r / scaling.u**2).tolist()}
    return Tuned(LQR(**frame(task.plant, task.rest), gain=gains(point[None]).reshape(m, n)), value, details)


def pid_pairs(task: Task) -> list[tuple[str, str]]:
    """(state, input) for each loop: the states that the spec names, each with the input that moves it most.

    While inputs are free, each loop gets its own. Further loops share one, and get no integrator.
    """
    plant, scaling, states = task.plant, task.scaling, list(task.plant.states)
    settled = [item.signal for item in task.objectives.values() if item.kind == "settle"]
    named = [*task.target, *settled, *(item.signal for item in task.objectives.values())]
    named = [name for name in dict.fromkeys(named) if name in states] or states
    rates = {plant.rates.get(name) for name in named}
    rows = [states.index(name) for name in named if name not in rates] or [states.index(named[0])]
    effect, pulse = np.zeros_like(scaling.b), scaling.b
    for _ in range(max(plant.n_states, task.working_steps // 20)):
        effect, pulse = effect + np.abs(pulse), scaling.a @ pulse
        if np.abs(pulse).max() > 1e6:
            break
    own = linear_sum_assignment(np.log(effect[rows[: plant.n_inputs]] + 1e-300), maximize=True)[1]
    columns = [*own, *effect[rows[plant.n_inputs :]].argmax(axis=1)]
    return [(states[row], list(plant.inputs)[column]) for row, column in zip(rows, columns, strict=True)]


def tune_pid(task: Task, seed: int = 0) -> Tuned:
    """Search each loop's gain, derivative time and integral time, with and without the integrators."""
    pairs = pid_pairs(task)
    best = max((_tune_loops(task, pairs, count, seed) for count in (0, task.plant.n_inputs)), key=_pd_first)
    if best.merit <= UNSTABLE:
        loops = ", ".join(f"{state} to {to}" for state, to in pairs)
        raise UnsuitedError(
            f"no gains on its loops ({loops}) stabilise the rest point. The plant needs feedback from states that "
            "the objectives do not name, or more phase lead than a PID has."
        )
    return best


def _pd_first(tuned: Tuned) -> float:
    return tuned.merit - 0.002 * tuned.details["integrators"]


def _tune_loops(task: Task, pairs: list[tuple[str, str]], integrators: int, seed: int) -> Tuned:
    plant, scaling, size = task.plant, task.scaling, len(pairs)
    integrators = min(integrators, size)
    rows, columns = (
        [list(names).index(pair[i]) for pair in pairs] for i, names in enumerate((plant.states, plant.inputs))
    )
    unit, span = 0.02 * scaling.u[columns] / scaling.x[rows], task.working_steps * plant.dt
    lead, lag = np.log([plant.dt / 30, span]), np.log([plant.dt, 3 * span])

    def gains(points: np.ndarray) -> np.ndarray:
        """Rows of (kp, kd, filter) for each loop, then ki for each integrator."""
        kp = unit * np.sinh(20 * points[:, :size] - 10)
        td = np.exp(np.interp(points[:, size : 2 * size], [0, 1], lead))
        ti = np.exp(np.interp(points[:, 2 * size :], [0, 1], lag))
        return np.hstack([kp, kp * td, td / 20, kp[:, :integrators] / ti])

    def loops(knobs: Any) -> tuple[Loop, ...]:
        kp, kd, filters, ki = np.split(knobs, [size, 2 * size, 3 * size])
        return tuple(
            Loop.model_construct(
                state=state,
                input=to,
                rate=plant.rates.get(state),
                kp=kp[i],
                kd=kd[i],
                ki=ki[i] if i < integrators else 0.0,
                filter=0.0 if state in plant.rates else filters[i],
            )
            for i, (state, to) in enumerate(pairs)
        )

    template = PID(**frame(plant, task.rest), loops=(Loop(state=pairs[0][0], input=pairs[0][1]),))
    search = Search(
        task, seed, lambda knobs: template.model_copy(update={"loops": loops(knobs)}), 3 * size + integrators
    )
    regulator = scaling.physical(scaling.regulator(np.ones(plant.n_states), np.ones(plant.n_inputs))[0])
    kp = regulator[columns, rows]
    kd = [
        regulator[c, list(plant.states).index(plant.rates.get(state, state))]
        for c, (state, _) in zip(columns, pairs, strict=True)
    ]
    td = np.where([state in plant.rates for state, _ in pairs], np.abs(kd) / (np.abs(kp) + 1e-300), span / 100)
    guess = np.r_[(np.arcsinh(kp / unit) + 10) / 20, np.interp(np.log(td + 1e-300), lead, [0, 1]), [0.8] * integrators]
    point, value = _evolve(search, gains, guess.clip(0, 1), seed)
    tuned = tuple(Loop.model_validate(dict(loop)) for loop in loops(gains(point[None])[0]))
    return Tuned(PID(**frame(plant, task.rest), loops=tuned), value, {"integrators": integrators})
