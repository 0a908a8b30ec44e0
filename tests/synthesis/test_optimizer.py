"""The merit and the search, on a plant whose runs are known: x' = x + u with u = -k x."""

import numpy as np
import pytest
from support.simple_plants import FAST, discrete_task, settle_task

from gym_lyapunov import InputError, Parametrization, Plant, Task, tune
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.scorer import Outcomes
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, frame
from gym_lyapunov.symbolic import array
from gym_lyapunov.synthesis.optimizer.back_off import backed_off
from gym_lyapunov.synthesis.optimizer.cost_function import Tier, _smooth_satisfactions, performance_merits
from gym_lyapunov.synthesis.optimizer.evolution import USUAL_ROUNDS, Evolution
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem

GENTLE = {"peak": "u", "good": 0.2, "bad": 1.2}
ONE_CASE = Cases(np.array([[1.0]]), np.array([0]))


def outcome(settle=5.0, last_miss=0.2, peak=0.7, effort=0.0, final=1.0, survived=1.0):
    """One run of the task with the objectives FAST and GENTLE."""
    measures = [settle, peak] if survived == 1 else [np.inf, np.inf]
    parts = measures, [min(settle, 41), last_miss, peak, 0], survived, effort, [final], [0], [1], 0, 0
    return Outcomes(*(np.array([[part]], dtype=float) for part in parts))


def test_the_merit_of_a_known_run_and_the_weight_of_each_term():
    task = discrete_task(fast=FAST, gentle=GENTLE)

    def of(**run):
        return performance_merits(task, ONE_CASE, outcome(**run))[0]

    # Settling at 5 s scores 0.6. A last miss of two bands puts the smooth time at 4.5 s, which scores 0.65.
    assert _smooth_satisfactions(task, ONE_CASE, outcome())[:, 0] == pytest.approx([0.65, 0.5])
    assert of() == pytest.approx(0.5 + 0.5 * 0.5 + 0.02 * 0.575, abs=1e-6)
    assert of(effort=2) - of() == pytest.approx(-0.04)
    assert of(final=0.01) - of() == pytest.approx(0.008, abs=1e-5)
    assert of(last_miss=0.125) - of() == pytest.approx(0.02 * 0.03 / 2)  # only the mean sees what does not bind
    assert of(survived=0.25) == -10.75


def test_the_merit_has_a_gradient_where_the_score_is_flat():
    task = discrete_task(fast=FAST, gentle=GENTLE)
    worst_first = [
        outcome(survived=0.1),
        outcome(survived=0.9),
        outcome(settle=np.inf, last_miss=3),
        outcome(settle=np.inf, last_miss=0.3),
        outcome(settle=20),
        outcome(settle=8, last_miss=0.19),
        outcome(settle=8, last_miss=0.11),
        outcome(settle=7, last_miss=3),
    ]
    assert (np.diff([performance_merits(task, ONE_CASE, each)[0] for each in worst_first]) > 0).all()


def search_of(task):
    template = LQR(**frame(task.plant), gain=[[0.0]])
    return TuningProblem(task, 0, lambda gain: template.model_copy(update={"gain": gain.reshape(1, 1)}), 1)


def test_the_search_ranks_unstable_gains_by_their_radius_and_finds_the_deadbeat_one():
    search = search_of(discrete_task(fast=FAST))
    gains = np.array([[-0.5], [3.0], [0.2], [1.0], [0.5]])
    merits = search.merits(gains)
    assert merits[:2] == pytest.approx(-20 - np.log([1.5, 2]))
    assert np.argsort(merits).tolist() == [1, 0, 2, 4, 3]
    assert search.best(gains).row == 3


def test_evolution_finds_the_known_balance_of_two_objectives():
    """The peak input is k, which scores 0.7 at 0.5. So does settling in 4 samples, from k = 1 - 0.1^(1/4)."""
    task = discrete_task(fast=FAST, gentle=GENTLE)
    evolution = Evolution(search_of(task), lambda points: 2 * points, np.array([[0.9]]), seed=0)
    for _ in range(USUAL_ROUNDS):
        evolution.advance()
    (point,) = evolution.best().point
    assert 0.4377 < 2 * point <= 0.5
    assert score(task, LQR(**frame(task.plant), gain=[[2 * point]])).min_satisfaction == 0.7


def test_a_counterexample_between_the_tuning_cases_joins_them():
    ranged = {"start": (0.5, 1), "low": {"peak": "x", "good": 1, "bad": 3}}
    tuned_on = np.sort(search_of(discrete_task(**ranged)).cases.values[:, 0])
    gap = np.diff(tuned_on).argmax()
    hidden = tuned_on[gap : gap + 2].mean()

    def with_a_bump(x, u):
        return x + u + np.where(np.abs(x - hidden) < 0.005, 2.0, 0.0)

    search = search_of(discrete_task(with_a_bump, **ranged))
    known = len(search.cases.values)
    before = search.merits(np.array([[1.0]]))[0]
    search.add_counterexamples(np.array([1.0]))
    assert search.cases.values[known:].ravel() == pytest.approx([hidden], abs=0.005)
    assert search.merits(np.array([[1.0]]))[0] < before - 0.5


def test_the_search_aims_inside_the_bands_and_limits_but_keeps_the_starts():
    narrower = backed_off(discrete_task(start=(1, 4), fast=FAST))
    assert narrower.objectives["fast"].band == pytest.approx(0.097)
    assert narrower.plant.states["x"] == pytest.approx((-3.92, 4))


def test_each_tier_is_told_from_the_runs():
    """x' = (1 - k) x, and y collects x. The disk margin of 6 dB needs k below 1."""
    plant = Plant(
        lambda x, u: np.array([x[0] + u[0], x[0]]),
        dt=1,
        method="discrete",
        states={"x": (-4, 4), "y": (-0.7, 4)},
        inputs={"u": (-3, 3)},
    )
    task = Task(plant, horizon=40, start={"x": 1}, objectives={"fast": FAST})
    problem = TuningProblem(task, 0, lambda gain: LQR.model_construct(**task.frame, gain=array([[gain[0], 0.0]])), 1)
    merits = [problem.merit(np.array([gain])) for gain in (2.5, 1.8, 1.3, 0.15, 0.6)]
    assert [merit.tier for merit in merits] == list(Tier)
    assert merits == sorted(merits)


def sliver_task(place):
    """Only starts within 0.0005 of one place exceed a limit, and only under a gain above 0.5."""

    def dynamics(x, u):
        return np.array([u[0], np.where((np.abs(x[0] - place) < 0.0005) & (u[0] < -0.5 * place), 9.0, 0.0) - x[1]])

    plant = Plant(dynamics, dt=1, method="euler", states={"x": (-9, 9), "y": (-1, 1)}, inputs={"u": (-9, 9)})
    return settle_task(plant, "x", start={"x": (0.6, 0.85)}, horizon=20)


class OneGain(Parametrization):
    n_parameters = 1

    def __init__(self, task):
        self.task = task

    def guesses(self):
        return np.array([[0.5]])

    def parameters(self, points):
        return points

    def controller(self, parameters):
        return LQR.model_construct(**self.task.frame, gain=array([[parameters[0], 0.0]]))


def test_the_last_check_finds_a_failure_in_a_sliver_of_the_cases():
    gain = np.array([0.7])
    for place, tier in ((5, Tier.WORKS), (0.7312, Tier.EXCEEDS_A_LIMIT)):
        task = sliver_task(place)
        problem = TuningProblem(task, 0, OneGain(task).controller, 1)
        assert problem.merit(gain).tier == Tier.WORKS
        problem.add_counterexamples(gain, last=True)
        assert problem.merit(gain).tier == tier


def test_tuning_gives_up_the_score_that_the_sliver_forbids():
    free, confined = (tune(task, [OneGain(task)]).controller.gain[0, 0] for task in map(sliver_task, (5, 0.7312)))
    assert confined <= 0.501 < 0.6 < free


def test_a_limit_that_the_last_check_shows_exceeded_counts_at_a_score_of_zero_too():
    unreachable = {"fast": {"settle": "x", "band": 0.05, "good": 0.1, "bad": 0.5}}
    task = sliver_task(0.7312).changed(objectives=unreachable, margins="none")
    tuned = tune(task, [OneGain(task)])
    assert tuned.merit.tier == Tier.SCORES_ZERO
    assert tuned.controller.gain[0, 0] <= 0.501


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        ({"guesses": lambda self: np.array([0.5])}, "guesses must give rows of numbers from 0 to 1"),
        ({"guesses": lambda self: np.array([[3.0]])}, "guesses must give rows of numbers from 0 to 1"),
        ({"parameters": lambda self, points: points[0]}, r"a row of n_parameters \(1\) for each row"),
        ({"controller": lambda self, values: LQR(**self.task.frame, gain=[[values[0], 0]])}, "model_construct"),
    ],
)
def test_a_slip_in_a_parametrization_is_refused_with_its_cause(slip, message):
    task = sliver_task(5)
    with pytest.raises(InputError, match=f"Slip: .*{message}"):
        tune(task, [type("Slip", (OneGain,), slip)(task)])
    with pytest.raises(InputError, match="a list of at least one"):
        tune(task, OneGain(task))
