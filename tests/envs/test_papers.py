"""The cart-pole and crane envs of the papers."""

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.reference_runs import settling_time

from gym_lyapunov import InputError
from gym_lyapunov.controllers import LQR
from gym_lyapunov.plants.crane import crane

SHORT = {"t_min": 1.5, "t_max": 6, "horizon": 5}
CRANES = gym.make("OverheadCraneMO-v0", **SHORT), gym.make("OverheadCrane-v0", **SHORT)
REGULATOR = LQR.design(crane(), [271, 1.63, 0.973, 141], [1])


@pytest.mark.parametrize(
    ("state", "force", "following", "reward"),
    [
        ((0.0, 0), 0, (0, 0), 1.4375),
        ((np.pi / 3, 0), 850, (1.020541065478, -1.081036732043), 0.649242389),
        ((np.pi / 3, 0), 0, (1.063291088728, 0.644603527952), 0.509973862),
        ((-np.pi / 9, 0), -425, (-0.314546777875, 1.388523068712), 0.975439231),
        ((0.1, -0.3), 0, (0.086819625823, -0.228892061455), 1.045799712),
        ((0.5, -2), -212.5, (0.427838625513, -0.889055465583), 1.021019796),
        ((0.004, 0), 0, (0.004076764265, 0.003080329435), 1.437403111),
        ((1.5, 3), 0, (1.668353138006, 3.734525290130), -1),
        ((0.0, 4), -850, (0.288258972926, 7.535292746376), -1),
    ],
)
def test_cartpole_golden_values(state, force, following, reward):
    env, baseline = gym.make("CartPoleLyapunov-v0"), gym.make("CartPoleThreshold-v0")
    for each in (env, baseline):
        each.reset(options={"state": state})
    _, paid, terminated, truncated, info = env.step(np.array([force / 850]))
    np.testing.assert_allclose(info["state"], following, atol=1e-11)
    assert (paid, terminated, truncated) == (pytest.approx(reward, abs=1e-8), reward == -1, False)
    assert baseline.step(np.array([force / 850]))[1] == (-1 if terminated else abs(following[0]) < np.radians(6))


@pytest.mark.parametrize(
    ("forces", "physics", "state"),
    [
        ([0], {}, (1, 0, 0.7, -0.06313333334929372)),
        ([2, 2], {}, (1.0002, 0.04, 0.6995216351039639, -0.09567297920720791)),
        ([0] * 2000, {}, (1, 0, 1.393312595468915, -2.4543536009438034)),
        ([-1] * 100, {}, (0.505, -1, -0.9345213533346235, -0.33084283936370434)),
        ([-2] * 70 + [2] * 70, {}, (0.02, 0, -0.24170007802155852, 3.4391038761834096)),
        ([(k % 9 - 4) / 2 for k in range(500)], {}, (0.8335, -0.05, -0.7050696255189279, -1.60114390853182)),
        ([1.5] * 200, {"mass": 2, "length": 0.5}, (2.4925, 1.5, -0.4393904147494386, -2.3575094300306327)),
    ],
)
def test_crane_golden_states(forces, physics, state):
    env = gym.make("OverheadCrane-v0", **physics)
    env.reset()
    steps = [env.step(np.array([force / 2])) for force in forces]
    np.testing.assert_allclose(steps[-1][4]["state"], state, atol=1e-10, rtol=0)
    assert [step[2] for step in steps] == [k == 1999 for k in range(len(forces))]


@given(st.sampled_from([0, 0.02, 0.3, 2]), st.integers(0, 600), st.integers(0, 60), st.integers(0, 99))
@pytest.mark.slow
def test_crane_return_is_the_true_satisfaction_whatever_the_policy(noise, shove_at, shove_for, seed):
    rng = np.random.default_rng(seed)
    states = [env.reset()[1]["state"] for env in CRANES][:1]
    vector = plain = scalar = 0
    for k in range(500):
        action = (
            np.ones(1)
            if shove_at <= k < shove_at + shove_for
            else REGULATOR(states[-1]) / 2 + noise * rng.normal(size=1)
        )
        (_, rewards, ended, _, info), (_, reward, *_) = (env.step(action) for env in CRANES)
        vector = vector + rewards.astype(float)
        plain = plain + info["satisfaction_change"]
        scalar = scalar + reward
        states.append(info["state"])
    times = [settling_time(np.array(states)[:, i], band, 0.01) for i, band in ((0, 0.05), (2, np.radians(2.9)))]
    truth = np.clip((6 - np.array(times)) / 4.5, 0, 1)
    assert ended
    np.testing.assert_allclose([*plain, scalar], [*truth, truth.min()], atol=1e-12)
    np.testing.assert_allclose(vector, truth, atol=1e-5)


def test_holding_an_action_equals_repeating_it():
    held, plain = (gym.make("OverheadCrane-v0", hold=hold, t_min=0.05, t_max=1, horizon=0.5) for hold in (7, 1))
    held.reset(), plain.reset()
    for taken, action in zip([7] * 7 + [1], np.random.default_rng(0).uniform(-1, 1, (8, 1)), strict=True):
        observation, reward, terminated, *_ = held.step(action)
        steps = [plain.step(action) for _ in range(taken)]
        np.testing.assert_array_equal(observation, steps[-1][0])
        assert (reward, terminated) == (pytest.approx(sum(step[1] for step in steps)), steps[-1][2])


@pytest.mark.parametrize(
    ("weight", "times"), [(1, (1.95, np.inf)), (0, (np.inf, 3.06)), (0.5, (6.11, 6.15)), (0.3, (9.24, 4.41))]
)
@pytest.mark.slow
def test_fixed_blends_settle_at_their_golden_times(weight, times):
    env = gym.make("OverheadCraneSupervisor-v0", hold=100)
    env.reset()
    assert [env.step(np.array([2 * weight - 1])) for _ in range(20)][-1][4]["measures"] == pytest.approx(times)


def test_own_subcontrollers_come_as_objects_or_files():
    REGULATOR.save("lqr.json")
    env = gym.make("OverheadCraneSupervisor-v0", subcontrollers=[REGULATOR, "lqr.json"], hold=100)
    env.reset()
    assert [env.step(np.array([0.3])) for _ in range(20)][-1][4]["measures"] == pytest.approx([2.30, 2.31])


def test_the_papers_envs_take_noise_delay_and_ranges():
    def rollout(seed=0, **keywords):
        env = gym.make("OverheadCrane-v0", **keywords)
        env.reset(seed=seed)
        steps = [env.step(np.ones(1)) for _ in range(300)]
        return np.array([step[0][:4] for step in steps]), np.array([step[4]["state"] for step in steps])

    _, plain = rollout()
    seen, true = rollout(noise={"theta": "1 deg"})
    np.testing.assert_array_equal(true, plain)
    assert (seen - true).std(axis=0) == pytest.approx([0, 0, np.radians(1), 0], rel=0.15, abs=1e-5)
    np.testing.assert_allclose(rollout(delay="50 ms")[1][5:, 1], plain[:-5, 1])
    masses = [2 * 3 / rollout(seed, mass=(1, 2))[1][-1, 1] for seed in range(3)]  # force times time over speed
    assert len(set(masses)) == 3
    assert 1 < min(masses) < max(masses) < 2
    for keywords, message in [
        ({"length": (-1, 3)}, "length"),
        ({"noise": {"angel": 1}}, "angel"),
        ({"dt": (1, 2)}, "dt"),
    ]:
        with pytest.raises(InputError, match=message):
            gym.make("CartPoleLyapunov-v0", **keywords)
