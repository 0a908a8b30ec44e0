import warnings

import gymnasium as gym
import mo_gymnasium as mo
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from hypothesis import given
from hypothesis import strategies as st
from mo_gymnasium.wrappers import LinearReward, MORecordEpisodeStatistics
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.vec_env import DummyVecEnv
from support import settling_time

from gym_lyapunov import InputError, load_task, make_env
from gym_lyapunov.controllers import LQR
from gym_lyapunov.envs.draws import draw
from gym_lyapunov.plants.crane import crane
from sb3_ext import PlantVecEnv

ENVS = {
    "CartPoleLyapunov-v0": {"max_episode_steps": 9},
    "CartPoleThreshold-v0": {"max_episode_steps": 9},
    "OverheadCrane-v0": {"horizon": 0.22, "hold": 3, "start": {"x": [-1, 1]}},
    "OverheadCraneSupervisor-v0": {"horizon": 0.1},
    "LyapunovTask-v0": {"task": "cartpole-fast", "episode": 0.5},
}
each_env = pytest.mark.parametrize("env_id", ENVS)


@each_env
def test_checkers_pass(env_id):
    env = gym.make(env_id, **({"task": "pendulum"} if "Task" in env_id else {}))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(env.unwrapped)
        sb3_check_env(env)


@each_env
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.slow
def test_native_vector_env_equals_single_envs(env_id, mode):
    native = gym.make_vec(env_id, 3, autoreset_mode=mode, **ENVS[env_id])
    single = gym.make_vec(env_id, 3, "sync", {"autoreset_mode": mode}, **ENVS[env_id])
    assert data_equivalence(native.reset(seed=4), single.reset(seed=4))
    endings = 0
    for actions in np.random.default_rng(0).uniform(-1.2, 1.2, (40, 3, 1)):
        ours, theirs = native.step(actions), single.step(actions)
        assert data_equivalence(ours[:4], theirs[:4], exact=True)
        for key in (key for key in theirs[4] if not key.startswith(("_", "final_info"))):
            mask = theirs[4][f"_{key}"]
            assert (ours[4][f"_{key}"] == mask).all()
            np.testing.assert_array_equal(list(ours[4][key][mask]), list(theirs[4][key][mask]))
        endings += (ours[2] | ours[3]).sum()
    assert endings > 5


@each_env
def test_sb3_vec_env_equals_a_dummy_vec_env(env_id):
    pair = PlantVecEnv(env_id, 3, **ENVS[env_id]), DummyVecEnv([lambda: gym.make(env_id, **ENVS[env_id])] * 3)
    for env in pair:
        env.seed(7)
    np.testing.assert_array_equal(*(env.reset() for env in pair))
    for actions in np.random.default_rng(0).uniform(-1, 1, (30, 3, 1)):
        assert data_equivalence(*(env.step(actions) for env in pair), exact=True)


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


SHORT = {"t_min": 1.5, "t_max": 6, "horizon": 5}
CRANES = gym.make("OverheadCraneMO-v0", **SHORT), gym.make("OverheadCrane-v0", **SHORT)
REGULATOR = LQR.design(crane(), [271, 1.63, 0.973, 141], [1])


@given(st.sampled_from([0, 0.02, 0.3, 2]), st.integers(0, 600), st.integers(0, 60), st.integers(0, 99))
@pytest.mark.slow
def test_crane_return_is_the_true_satisfaction_whatever_the_policy(noise, shove_at, shove_for, seed):
    rng, states = np.random.default_rng(seed), [env.reset()[1]["state"] for env in CRANES][:1]
    vector = plain = scalar = 0
    for k in range(500):
        action = (
            np.ones(1)
            if shove_at <= k < shove_at + shove_for
            else REGULATOR(states[-1]) / 2 + noise * rng.normal(size=1)
        )
        (_, rewards, ended, _, info), (_, reward, *_) = (env.step(action) for env in CRANES)
        vector, plain, scalar = vector + rewards.astype(float), plain + info["satisfaction_change"], scalar + reward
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


def test_mo_gymnasium_wrappers_and_vector_envs():
    env = MORecordEpisodeStatistics(mo.make("OverheadCraneMO-v0", horizon=0.02))
    env.reset()
    assert [env.step(np.zeros(1)) for _ in range(2)][-1][4]["episode"]["r"].shape == (2,)
    linear = LinearReward(mo.make("OverheadCraneMO-v0"), np.array([0.25, 0.75]))
    linear.reset()
    _, reward, _, _, info = linear.step(np.zeros(1))
    assert reward == pytest.approx(info["vector_reward"] @ [0.25, 0.75])
    pair = MOSyncVectorEnv([lambda: mo.make("OverheadCraneMO-v0")] * 3), gym.make_vec("OverheadCraneMO-v0", 3)
    rewards = [(vector.reset(), vector.step(np.ones((3, 1)))[1])[1] for vector in pair]
    assert rewards[0].shape == (3, 2)
    np.testing.assert_array_equal(*rewards)
    assert not hasattr(gym.make("OverheadCrane-v0").unwrapped, "reward_space")


@pytest.mark.parametrize("action", [[np.nan], [np.inf], [0, 0], [[0]], 0.5, "left"])
def test_a_bad_action_changes_nothing(action):
    env, twin, vector = (
        gym.make("CartPoleLyapunov-v0"),
        gym.make("CartPoleLyapunov-v0"),
        gym.make_vec("CartPoleLyapunov-v0", 1),
    )
    for each in (env, twin, vector):
        each.reset(seed=0)
    env.step(np.zeros(1)), twin.step(np.zeros(1)), vector.step(np.zeros((1, 1)))
    for each, bad in ((env, action), (vector, [action])):
        with pytest.raises(InputError, match="action"):
            each.step(bad)
    expected = twin.step(np.ones(1))
    assert data_equivalence(env.step(np.ones(1)), expected)
    np.testing.assert_array_equal(vector.step(np.ones((1, 1)))[0][0], expected[0])


@pytest.mark.parametrize(
    ("env_id", "keywords", "message"),
    [
        ("CartPoleLyapunov-v0", {"pole_mas": 1}, "Did you mean 'pole_mass'"),
        ("CartPoleLyapunov-v0", {"length": -1}, "length must be positive"),
        ("CartPoleLyapunov-v0", {"P": [[1, 0], [0, -1]]}, "positive definite"),
        ("CartPoleLyapunov-v0", {"start": {"angle": [0, 2]}}, "exceeds the state limits"),
        ("CartPoleThreshold-v0", {"dt": float("nan")}, "dt must be a finite number"),
        ("OverheadCrane-v0", {"t_min": 5, "t_max": 4}, "below t_max"),
        ("OverheadCrane-v0", {"hold": 0}, "hold must be between"),
        ("OverheadCrane-v0", {"method": "rk5"}, "Did you mean 'rk4'"),
    ],
)
def test_bad_keywords_are_named(env_id, keywords, message):
    with pytest.raises(InputError, match=message):
        gym.make(env_id, **keywords)


def test_a_step_after_the_end_needs_a_reset():
    env = gym.make("CartPoleLyapunov-v0")
    env.reset(options={"state": [1.5, 3]})
    assert env.step(np.zeros(1))[2]
    with pytest.raises(gym.error.ResetNeeded):
        env.step(np.zeros(1))


@each_env
def test_frames_show_the_state(env_id):
    env = gym.make(env_id, render_mode="rgb_array", **ENVS[env_id])
    size, frames = env.unwrapped.model.plant.n_states, []
    for value in (0.0, 0.6):
        env.reset(options={"state": [value] * size})
        frames.append(env.render())
    assert frames[0].shape == (400, 608, 3)
    assert frames[0].dtype == np.uint8
    assert (frames[0][50:] != frames[1][50:]).sum() > 1000


def test_human_mode_shows_the_same_frame():
    import pygame

    shown, drawn = (gym.make("CartPoleLyapunov-v0", render_mode=mode) for mode in ("human", "rgb_array"))
    shown.reset(seed=0), drawn.reset(seed=0)
    np.testing.assert_array_equal(pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1), drawn.render())
    shown.close()


def test_start_streams_are_splitmix64():
    uniforms = np.zeros(2)
    with np.errstate(over="ignore"):
        draw(np.zeros(1, np.uint64), 0, uniforms)
    assert uniforms.tolist() == [(bits >> 11) / 2**53 for bits in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4)]


def test_task_env_draws_starts_and_parameters_and_pays_satisfaction():
    task = load_task("cartpole-fast").changed(uncertain={"cart_mass": (17, 19)})
    env, controller, seen = make_env(task, vector=True), LQR.design(task.plant, [1000, 1], [1e-3]), []
    for episode in range(30):
        states, total, ended = [env.reset(seed=episode)[1]["state"]], 0, False
        while not ended:
            _, reward, ended, _, info = env.step(controller(states[-1]) / 850)
            states.append(info["state"])
            total += reward
        time, start = settling_time(np.array(states)[:, 0], 0.1, 0.05), round(np.degrees(states[0][0]), 6)
        expected = [
            np.clip((1 - time) / 0.7, 0, 1) if start == 60 else 1,
            np.clip((0.5 - time) / 0.4, 0, 1) if start == -20 else 1,
        ]
        assert total.max() < 0 if info["limit_violation"] else total == pytest.approx(expected, abs=1e-4)
        seen.append((start, states[1][1]))
    assert len({start for start, _ in seen}) > 5
    assert len({rate for start, rate in seen if start == 60}) > 3
