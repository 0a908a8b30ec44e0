"""A network that learns from a predictive controller."""

import pytest

from gym_lyapunov import Candidate, DesignContext, Plant, Task, score
from gym_lyapunov.progress import silent
from gym_lyapunov.symbolic import trace
from gym_lyapunov.synthesis.mpc.structure import untuned_mpc
from gym_lyapunov.synthesis.mpc.weights import MPCWeights
from sb3_ext.workflows.learning import Learned


def longest_step(controller):
    return trace(controller.law, controller.n_read, controller.n_memory).tape.longest_length


@pytest.mark.slow
def test_it_learns_to_keep_the_limit_that_only_the_solver_kept_at_a_fraction_of_the_cost():
    plant = Plant(lambda x, u: [x[1], u[0]], dt=0.05, states={"x": (-9, 9), "v": (-1, 1)}, inputs={"u": (-4, 4)})
    objectives = {"fast": {"settle": "x", "band": 0.05, "good": 4.5, "bad": 9}}
    scenarios = {"far": {"target": {"x": 4}}, "back": {"target": {"x": -4}}}
    task = Task(plant, horizon=10, target={"x": 0}, scenarios=scenarios, objectives=objectives, margins="none")
    form = MPCWeights(task, untuned_mpc(task))
    mpc = form.controller(form.parameters(form.guesses())[30])
    own = score(task, mpc).min_satisfaction
    assert not score(task, mpc.model_copy(update={"iterations": 0})).within_limits

    earlier = {"mpc": Candidate(mpc, score=own, has_margins=True)}
    learned = Learned().fit(task, DesignContext(0, None, silent), earlier)
    assert learned.learning.training.imitated
    assert min(learned.learning.curve[0].satisfaction) > own - 0.15  # before any step by the gradient
    assert score(task, learned.controller).min_satisfaction >= own > 0.5
    assert longest_step(learned.controller) < longest_step(mpc) / 5
