"""A plant's limits, its digest, and the checks of what it is given."""

import pickle

import numpy as np
import pytest
from support.simple_plants import SPRING_FIELDS, double_integrator, settle_task

from gym_lyapunov import InputError, Plant, Task
from gym_lyapunov.plants.cartpole import cartpole


def test_digest_follows_the_physics_and_not_the_function():
    assert double_integrator().digest == double_integrator().digest
    assert (
        len(
            {
                plant.digest
                for plant in (cartpole(), cartpole(length=0.5000001), cartpole(max_force=800), cartpole(dt=0.04))
            }
        )
        == 4
    )
    assert pickle.loads(pickle.dumps(cartpole())).digest == cartpole().digest


def test_a_range_or_an_input_without_effect_is_named():
    plant = Plant(lambda x, u, mass: [x[1], u[0]], params={"mass": 1.0}, **SPRING_FIELDS)
    with pytest.raises(InputError, match="uncertain: mass: it has no effect"):
        settle_task(plant, "p", start={"p": 1}, uncertain={"mass": (0.5, 20)})
    plant = Plant(lambda x, u: [x[1], u[0]], **{**SPRING_FIELDS, "inputs": {"push": (-1, 1), "brake": (0, 1)}})
    with pytest.raises(InputError, match=r"inputs\.brake: it has no effect"):
        settle_task(plant, "p", start={"p": 1})


def test_time_that_a_nominal_zero_hides_and_an_input_in_doubt_are_refused():
    plant = Plant(lambda t, x, u, ripple: [x[1], u + ripple * np.cos(t)], params={"ripple": 0}, **SPRING_FIELDS)
    with pytest.raises(InputError, match="depends on the time"):
        settle_task(plant, "p", start={"p": 1}, uncertain={"ripple": (0, 0.1)})
    with pytest.raises(InputError, match="any of drain, flow could be the input"):
        Plant(lambda y, t, drain=0.5, flow=0.0: [y[1], flow - drain * y[0]], **SPRING_FIELDS)


def test_a_state_that_is_too_vast_to_tell_from_a_runaway_is_refused():
    plant = Plant(lambda x, u: 1e18 * u - x, dt=0.1, states={"count": (0, np.inf)}, inputs={"feed": (0, 9)})
    with pytest.raises(InputError, match=r"count reaches about.*other units"):
        Task(
            plant,
            target={"count": 1e18},
            start={"count": 0},
            horizon=9,
            objectives={"a": {"iae": "count", "good": 0, "bad": 1e19}},
        )
