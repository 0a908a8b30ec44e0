"""Every env passes the checkers, agrees with its vector forms, and refuses bad use."""

import pickle
import warnings

import gymnasium as gym
import mo_gymnasium as mo
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from mo_gymnasium.wrappers import LinearReward, MORecordEpisodeStatistics
from mo_gymnasium.wrappers.vector import MOSyncVectorEnv
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.vec_env import DummyVecEnv
from support.envs import ENVS, each_env
from support.spec_files import starter
from support.training import CARTPOLE_ID

from gym_lyapunov import InputError, make_env
from gym_lyapunov.envs.suite import JOBS
from sb3_ext import PlantVecEnv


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
        ours = native.step(actions)
        theirs = single.step(actions)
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
    env = gym.make("CartPoleLyapunov-v0")
    twin = gym.make("CartPoleLyapunov-v0")
    vector = gym.make_vec("CartPoleLyapunov-v0", 1)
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


@pytest.mark.parametrize(
    ("make", "name", "remedy"),
    [
        (lambda: gym.make("CartPoleLyapunov-v0"), "length", r"gym.make\(ID, length="),
        (lambda: gym.make("CartPoleLyapunov-v0"), "penalty", r"gym.make\(ID, penalty="),
        (lambda: gym.make("OverheadCrane-v0"), "state", "options"),
        (lambda: gym.make("Heater-v1"), "room", "the spec's params"),
        (lambda: gym.make_vec("CartPoleLyapunov-v0", 2), "gravity", "gravity="),
    ],
)
def test_an_attribute_that_could_not_act_is_refused_with_its_keyword(make, name, remedy):
    env = make()
    with pytest.raises(InputError, match=remedy):
        setattr(env.unwrapped, name, 2.0)
    if hasattr(env, "set_wrapper_attr"):
        with pytest.raises(InputError, match=remedy):
            env.set_wrapper_attr(name, 2.0)
    env.unwrapped.own_note = "stays possible"


@pytest.mark.slow
@pytest.mark.parametrize("name", [*(f"{job.env}-v1" for job in JOBS.values()), "CartPoleLyapunov-v0", "own", "vector"])
def test_a_pickled_env_goes_on_as_the_original_does(name):
    makers = {"own": lambda: make_env(starter()), "vector": lambda: gym.make_vec("Heater-v1", 2)}
    env = makers.get(name, lambda: gym.make(name))()
    env.reset(seed=0)
    assert env.spec is not None
    twin = pickle.loads(pickle.dumps(env))
    action = np.full(env.action_space.shape, 0.01, "f")
    for _ in range(2):
        np.testing.assert_array_equal(twin.step(action)[0], env.step(action)[0])
        np.testing.assert_array_equal(twin.reset()[0], env.reset()[0])


@pytest.mark.parametrize("make", [gym.make, lambda env_id: gym.make_vec(env_id, 3)], ids=["single", "vector"])
def test_np_random_works_as_on_gymnasiums_own_envs(make):
    env = make(CARTPOLE_ID)
    starts = []
    first = env.reset()[0]
    np.testing.assert_array_equal(env.reset(seed=env.unwrapped.np_random_seed)[0], first)
    for seed in (0, 0, 1):
        env.unwrapped.np_random = np.random.default_rng(seed)
        starts.append([env.reset()[0].tolist() for _ in range(2)])
    assert starts[0] == starts[1] != starts[2]
    assert starts[0][0] != starts[0][1]
