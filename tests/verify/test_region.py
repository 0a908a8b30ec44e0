"""Proofs and refutations of convergence from a region of starts."""

from typing import Literal

import numpy as np
import pytest
from support.controllers import network
from support.reference_runs import true_run
from support.simple_plants import benchmark_pendulum, double_integrator, settle_task

from gym_lyapunov import InputError, Plant, certify, load_certificate, load_task, simulate
from gym_lyapunov.controllers import LQR, PID, ActionMap, Controller, Loop, frame
from gym_lyapunov.plants.integration.integrators import RK4

PENDULUM = benchmark_pendulum()
REGULATOR = LQR.design(PENDULUM.plant, [1, 1], 1)


def assert_all_converge(task, controller, certificate, samples, seconds):
    points = np.random.default_rng(0).uniform(*task.plant.state_limits, (4 * samples, task.plant.n_states))
    points = points[certificate.contains(points)][:samples]
    assert len(points) > samples / 20
    for chunk in np.array_split(points, 10):
        run = simulate(task, controller, chunk, seconds)
        assert run.within_limits.all()
        assert np.abs(run.x[:, -1] - task.operating_point.x).max() < 1e-3


@pytest.mark.slow
def test_saturated_lqr_on_the_benchmark_pendulum():
    certificate = certify(PENDULUM, REGULATOR)
    assert certificate.proved
    assert 220 <= certificate.volume <= 233.9
    assert certificate.distance.max() < 1e-12
    assert_all_converge(PENDULUM, REGULATOR, certificate, 100_000, 10)
    certificate.save("lqr.json")
    loaded = load_certificate("lqr.json", PENDULUM.plant, REGULATOR)
    assert (loaded.contains([2.5, -6]), loaded.contains([11, 11]), loaded.contains([np.nan, 0])) == (True, False, False)
    for other in (
        {"plant": PENDULUM.plant.with_params(mass=0.16)},
        {"controller": LQR.design(PENDULUM.plant, [1, 2], 1)},
    ):
        with pytest.raises(InputError, match=f"another {next(iter(other))}"):
            load_certificate("lqr.json", **other)


def corrected(*layers):
    return network(PENDULUM.plant, *layers, action_map=ActionMap(mode="correct", parts=(REGULATOR,)))


@pytest.mark.parametrize(
    "controller",
    [
        PID(**frame(PENDULUM.plant), loops=(Loop(state="angle", input="torque", kp=2, ki=1, kd=0.3, filter=0.01),)),
        corrected(([[1, 0.2], [-0.5, 0.4]], [0.3, -0.2], "tanh"), ([[-0.03, 0.02]], [0], "none")).centred(),
    ],
    ids=["pid", "network"],
)
@pytest.mark.slow
def test_controllers_with_memory_or_a_network_are_proved_soundly(controller):
    task = PENDULUM.changed(start={"angle": (-0.3, 0.3)})
    assert certify(task, controller, region=False).proved
    assert_all_converge(task, controller, certify(task, controller, budget=4), 5000, 25)


def test_a_harmless_offset_is_proved_and_stated():
    offset = corrected(([[0, 0]], [0.001], "none"))
    certificate = certify(PENDULUM, offset, region=False)
    rests = simulate(PENDULUM, offset, [0, 0], 30).x[-1, 0]
    assert certificate.proved
    assert 0.001 < abs(rests) <= certificate.distance[0] < 1.001 * abs(rests)


def test_the_crane_from_a_box_under_lqr_and_from_its_start_under_fuzzy_control():
    task = load_task("crane")
    assert certify(task, task.baseline_controllers["blend_50_50"]).proved
    box = task.changed(
        start={"x": (0.98, 1.02), "x_dot": (-0.01, 0.01), "theta": (0.68, 0.72), "theta_dot": (-0.01, 0.01)}
    )
    certificate = certify(box, LQR.design(task.plant, np.ones(4), 1))
    assert certificate.proved
    assert certificate.contains([[1.01, 0, 0.69, 0], [0, 0, 0, 0], [3, 0, 0, 0]]).tolist() == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("controller", "how"),
    [
        (LQR(**frame(PENDULUM.plant), gain=-REGULATOR.gain), "exceeds a limit"),
        (corrected(([[0, 300]], [0], "tanh"), ([[-0.0004]], [0], "none")), "never comes to rest"),
        (corrected(([[0, 0]], [0.02], "none")), "outside the band"),
    ],
    ids=["unstable gain", "small limit cycle", "steady offset"],
)
def test_loops_that_must_fail_are_refuted(controller, how):
    certificate = certify(PENDULUM, controller, budget=2)
    assert certificate.outcome == "refuted"
    assert how in certificate.summary
    assert not certificate.contains([0, 0])
    run = simulate(PENDULUM, controller, certificate.counterexample, 60)
    assert not run.within_limits or np.abs(run.x[-20:]).max() > 1e-3


@pytest.mark.slow
def test_a_narrow_spike_that_sampling_misses_is_never_proved():
    plant = double_integrator(0.1, limit=500)
    place = 0.4321987
    width = 1e-7
    gain = LQR.design(plant, [1, 1], 1)
    hinges = ([[1 / width, 0]] * 3, -place / width + np.array([1, 0, -1]), "relu")
    task = settle_task(plant, "x", start={"x": (-1, 1)})
    spiked, clean = (
        network(plant, hinges, ([[h, -2 * h, h]], [0], "none"), action_map=ActionMap(mode="correct", parts=(gain,)))
        for h in (1, 0)
    )
    assert not simulate(task, spiked, [place, 0]).within_limits
    assert simulate(task, spiked, np.c_[-1:1:999j, np.zeros(999)]).within_limits.all()
    certificate = certify(task, spiked, budget=4)
    assert not certificate.proved
    assert not certificate.contains([place, 0])
    assert certificate.contains([0.1, 0])
    assert certify(task, clean, region=False).proved


@pytest.mark.parametrize(
    ("extra", "opening", "words"),
    [
        (lambda x: 1e-3 * np.arctan2(x[0], 5 + x[1]) * np.hypot(1, x[1]), "Proved", "converges to the target"),
        (lambda x: -1e-12 * np.sign(x[1]), "Undecided", "Smooth any jump"),
    ],
)
def test_rare_operations_are_proved_and_jumps_at_equilibrium_are_undecided(extra, opening, words):
    plant = Plant(
        lambda x, u: [x[1], u[0] + extra(x)], dt=0.05, states=double_integrator().states, inputs={"u": (-1, 1)}
    )
    task = settle_task(plant, "x", start={"x": 1})
    certificate = certify(task, LQR.design(plant, [1, 1], 1), budget=2, region=False)
    assert certificate.summary.startswith(opening)
    assert words in certificate.summary


def test_a_spent_budget_is_undecided():
    certificate = certify(PENDULUM, REGULATOR, budget=1e-6)
    assert certificate.outcome == "undecided"
    assert "Raise the budget" in certificate.summary
    assert certificate.share < 1


def test_an_offset_in_a_state_without_a_band_is_no_proof_either():
    plant = Plant(lambda x, u: u - x, dt=0.1, states=dict.fromkeys("ab", (-5, 5)), inputs=dict.fromkeys("pq", (-2, 2)))
    objectives = {
        "fast": {"settle": "a", "band": 0.1, "good": 1, "bad": 5},
        "small": {"rms": "b", "good": 0.1, "bad": 0.5},
    }
    task = settle_task(plant, "a", start={"a": 1}, objectives=objectives)
    outcomes = [
        certify(task, network(plant, (np.zeros((2, 2)), [0, bias], "none")), region=False).outcome for bias in (0, 0.7)
    ]
    assert outcomes == ["proved", "refuted"]


def test_a_loop_whose_equilibrium_input_is_on_its_limit_is_not_refuted():
    def pole(x, u):
        return np.array([x[1], u[0] - 0.2 * x[1] + np.sin(x[0])])

    plant = Plant(pole, dt=0.1, method="euler", states={"y": (-3, 3), "v": (-4, 4)}, inputs={"q": (-3, 3)})
    task = settle_task(plant, "y", start={"y": (-0.5, 0.5)})
    loop = Loop(state="y", input="q", rate="v", kp=20, ki=2, kd=5)
    controller = PID(**{**frame(plant), "rest_input": [-3.0]}, loops=(loop,))
    assert certify(task, controller, region=False).proved


def test_a_band_on_an_input_is_part_of_the_proof():
    plant = Plant(lambda x, u: u - 100 * x, dt=0.005, states={"x": (-5, 5)}, inputs={"u": (-5, 5)})
    objectives = {name: {"settle": name, "band": 0.02, "good": 1, "bad": 2} for name in "xu"}
    task = settle_task(plant, "x", start={"x": (-1, 1)}, objectives=objectives, horizon=2)
    controllers = [LQR(**{**frame(plant), "rest_input": [bias]}, gain=[[1.0]]) for bias in (0.01, 1.0)]
    assert [certify(task, item, 5, region=False).outcome for item in controllers] == ["proved", "refuted"]


def test_a_first_memory_that_is_not_affine_gives_no_false_region():
    class Kick(Controller):
        kind: Literal["kick"] = "kick"

        def _check(self):
            pass

        def _initial(self, x):
            return 2000 * x**2

        def _law(self, x, memory):
            return memory - x, 0.9 * memory

    plant = Plant(lambda x, u: u, dt=0.1, states={"x": (-2, 2)}, inputs={"u": (-50, 50)})
    task = settle_task(plant, "x", start={"x": (-1, 1)})
    controller = Kick(**frame(plant))
    starts = np.c_[-1:1:201j]
    proved = certify(task, controller, 5, region=False).contains(starts)
    kept = simulate(task, controller, starts).within_limits
    assert not kept.all()
    assert kept[proved].all()


@pytest.mark.parametrize(
    ("dynamics", "start"), [(lambda x, u: [x[1], u[0]], {"v": 20}), (lambda x, u: [u[0], -x[1]], {"p": 1500})]
)
def test_a_slow_loop_that_converges_is_not_refuted(dynamics, start):
    plant = Plant(dynamics, dt=0.05, states={"p": (-1e4, 1e4), "v": (-100, 100)}, inputs={"u": (-1, 1)})
    task = settle_task(plant, "p", start=start)
    controller = LQR.design(plant, [1, 1], 1)
    assert np.abs(simulate(plant, controller, task.case_set.boxes[0, 0], 2000).x[-1]).max() < 1e-9
    assert certify(task, controller, 3, region=False).outcome != "refuted"


@pytest.mark.slow
def test_a_proved_region_far_from_the_starts_holds_on_the_plant_itself():
    def hardening(x, u):
        return np.array([x[1], u[0] - x[0] - 2 * x[1] - 1000 * x[0] ** 3])

    plant = Plant(hardening, dt=0.05, states={"p": (-1, 1), "v": (-4, 4)}, inputs={"u": (-0.05, 0.05)})
    task = settle_task(plant, "p", band=0.005, start={"p": (-0.02, 0.02)})
    controller = LQR.design(task.plant, [1, 1], 1)
    proof = certify(task, controller, budget=15)
    starts = np.random.default_rng(0).uniform([-0.5, -4], [0.5, 4], (9000, 2))
    starts = starts[proof.contains(starts)]
    energetic = starts[np.argsort(starts[:, 1] ** 2 + 500 * starts[:, 0] ** 4)[-25:]]
    assert task.plant.integrator == RK4(1)
    assert proof.volume > 1
    assert not proof.contains([0.4058698, 2.7963707])  # which one RK4 step keeps within the limits
    assert all(np.abs(true_run(hardening, controller, x, 0.05, 8, 20)[:, 1]).max() <= 4 for x in energetic)
