"""The env, the simulation, the scorer and the verifier run the same closed loop."""

from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from support.controllers import network
from support.fuzzy_systems import fuzzy_pd

import gym_lyapunov
from gym_lyapunov import Plant, Task, UserLaw, linearize, make_env, simulate
from gym_lyapunov.analysis.scoring.run_program import RunProgram
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.controllers import (
    LQG,
    LQR,
    PID,
    ActionMap,
    Controller,
    Features,
    Fuzzy,
    FuzzySystem,
    KalmanFilter,
    Loop,
    Supervisory,
    frame,
)
from gym_lyapunov.envs import PlantEnv
from gym_lyapunov.linear.stability import spectral_radius
from gym_lyapunov.loop import Perturbation
from gym_lyapunov.synthesis.mpc.structure import untuned_mpc
from gym_lyapunov.synthesis.mpc.weights import MPCWeights
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.statement import why_no_proof

DT = 0.05
STEPS = 30
START = np.array([1.4, -0.5])


def arm(x, u):
    return np.array([x[1], -4 * np.sin(x[0]) - 0.3 * x[1] + u[0]])


PLANT = Plant(arm, dt=DT, method="euler", states={"angle": (-9, 9), "rate": (-30, 30)}, inputs={"torque": (-3, 5)})
TASK = Task(
    PLANT,
    horizon=2,
    target={"angle": 0.5},
    start={"angle": 1.4, "rate": -0.5},
    objectives={"fast": {"settle": "angle", "band": 0.05, "good": 1, "bad": 2}},
)


def lqg():
    """With a filter that goes halfway to each measurement, and has no disturbances."""
    model = linearize(PLANT, TASK.operating_point)
    identity = np.eye(2)[None]
    estimator = KalmanFilter(
        delays=(0,),
        largest_moves=[0],
        a=[model.A],
        b=[model.B],
        c=identity,
        gain=identity / 2,
        start=identity,
        take_over=[np.eye(2, 3)],
        holding=np.zeros((1, 3, 0)),
        ahead=identity,
        pending=np.zeros((1, 2, 0)),
    )
    return LQG(**frame(PLANT, TASK.operating_point), gain=[[6, 3]], estimator=estimator)


def controllers():
    rest = TASK.operating_point
    rng = np.random.default_rng(0)
    pid = PID(**frame(PLANT, rest), loops=(Loop(state="angle", input="torque", kp=9, ki=4, kd=2, filter=0.1),))
    fuzzy = Fuzzy.pd(PLANT, {"angle": 1, "rate": 3}, [-4], rest)
    weights = MPCWeights(TASK, untuned_mpc(TASK))

    def net(inputs, **fields):
        layers = (rng.normal(size=(4, inputs)), np.zeros(4), "tanh"), (0.3 * rng.normal(size=(1, 4)), [0], "none")
        return network(PLANT, *layers, **{**frame(PLANT, rest), **fields})

    return {
        "pid": pid,
        "lqr": LQR.design(PLANT, [100, 1], 1, rest),
        "lqg": lqg(),
        "fuzzy": fuzzy,
        "supervisory": Supervisory.over([pid, fuzzy], [[1, 0.2], [0.3, 1]], {"angle": (-1, 1)}),
        "network": net(2),
        "law": UserLaw.of(lambda y, r, m: (m - 8 * y[0] - 2 * y[1], m - 0.2 * y[0]), frame(PLANT, rest), 1),
        "mpc": weights.controller(weights.parameters(weights.guesses())[30]),
        "scikit-fuzzy": FuzzySystem.of(
            fuzzy_pd(),
            frame(PLANT, rest),
            {"e": {"error": "angle"}, "de": {"rate": "angle"}, "push": {"error": "torque"}},
        ),
        "timed correction": net(
            4, features=Features.raw(2, TASK.scorecard), hold=3, action_map=ActionMap(mode="correct", parts=(pid,))
        ),
    }


CONTROLLERS = controllers()


def by_hand(controller, delay):
    controller.reset()
    states = [START]
    on_the_way = deque([TASK.operating_point.u] * delay)
    for _ in range(STEPS):
        on_the_way.append(controller(states[-1]))
        states.append(states[-1] + DT * arm(states[-1], on_the_way.popleft()))
    return np.array(states)


def in_the_env(controller, delay):
    env = PlantEnv(replace(make_env(TASK).unwrapped.model, perturbation=Perturbation(delay=delay)))
    controller.reset()
    states = [env.reset(options={"state": START})[1]["state"]]
    for _ in range(STEPS):
        action = (controller(states[-1]) - 1) / 4  # the limits are 1 +- 4
        states.append(env.step(action)[4]["state"])
    return np.array(states)


def in_simulate(controller, delay):
    return simulate(TASK, controller, START, STEPS * DT, delay=delay).x


def in_the_scorer(controller, delay):
    scorer = Scorer.of(TASK, controller, Perturbation(delay=delay))
    return np.array([START, *(scorer.run(START[None], steps=steps).final[0, 0] for steps in range(1, STEPS + 1))])


def in_the_verifier(controller, delay):
    loop = NominalLoop(TASK, controller, Perturbation(delay=delay))
    states = [loop.starts(START)]
    for _ in range(STEPS):
        states.append(loop.step(states[-1]))
    return np.array(states)[:, :2]


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("name", CONTROLLERS)
def test_env_simulation_scorer_and_verifier_give_the_trajectory_of_a_loop_written_by_hand(name, delay):
    expected = by_hand(CONTROLLERS[name], delay)
    assert np.abs(expected - by_hand(CONTROLLERS[name], delay + 1)).max() > 0.01
    proved = [] if why_no_proof(CONTROLLERS[name]) else [in_the_verifier]
    for run in (in_the_env, in_simulate, in_the_scorer, *proved):
        np.testing.assert_allclose(run(CONTROLLERS[name], delay), expected, rtol=0, atol=1e-11, err_msg=run.__name__)


def test_the_contract_covers_every_kind_of_controller():
    exported = [getattr(gym_lyapunov, name) for name in gym_lyapunov.__all__]
    ours = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, Controller)} - {Controller}
    assert {type(controller) for controller in CONTROLLERS.values()} == ours


@pytest.mark.parametrize("delay", [0, 1, 4])
def test_the_radius_of_a_delayed_loop_is_the_root_of_its_polynomial(delay):
    """x' = x + u with u = -k x, delayed by d samples, has z^(d+1) - z^d + k = 0."""
    plant = Plant(lambda x, u: x + u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    task = Task(plant, horizon=9, start={"x": 1}, objectives={"small": {"peak": "x", "good": 1, "bad": 2}})
    controller = LQR(**frame(plant), gain=[[0.4]])
    late = Perturbation(delay=delay)
    expected = np.abs(np.roots(np.polyadd([1, -1, *[0] * delay], [0.4]))).max()
    program = RunProgram(task, lambda _: controller, 0, late, [])
    assert spectral_radius(program.linearised(program.start(np.zeros((1, 1)), np.zeros((1, 0))))) == pytest.approx(
        [expected]
    )
    assert NominalLoop(task, controller, late).radius == pytest.approx(expected)


def test_the_beginning_of_several_runs_keeps_them_all():
    runs = simulate(TASK, CONTROLLERS["lqr"], [START, -START])
    np.testing.assert_array_equal(runs.first(5).x, runs.x[:, :6])
    assert runs.first(5).u.shape == (2, 5, 1)
