"""The envs that are made from a task, and those of the built-in jobs."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker
from support.reference_runs import settling_time

from gym_lyapunov import load_controller, load_task, make_env
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR
from gym_lyapunov.envs.draws import draw
from gym_lyapunov.envs.suite import JOBS, tuned_file


def test_start_streams_are_splitmix64():
    uniforms = np.zeros(2)
    with np.errstate(over="ignore"):
        draw(np.zeros(1, np.uint64), 0, uniforms)
    assert uniforms.tolist() == [(bits >> 11) / 2**53 for bits in (0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4)]


def test_task_env_draws_starts_and_parameters_and_pays_satisfaction():
    task = load_task("cartpole-fast").changed(uncertain={"cart_mass": (17, 19)})
    env = make_env(task, vector=True)
    controller = LQR.design(task.plant, [1000, 1], [1e-3])
    seen = []
    for episode in range(30):
        states = [env.reset(seed=episode)[1]["state"]]
        total = 0
        ended = False
        while not ended:
            _, reward, ended, _, info = env.step(controller(states[-1]) / 850)
            states.append(info["state"])
            total += reward
        time = settling_time(np.array(states)[:, 0], 0.1, 0.05)
        start = round(np.degrees(states[0][0]), 6)
        expected = [
            np.clip((1 - time) / 0.7, 0, 1) if start == 60 else 1,
            np.clip((0.5 - time) / 0.4, 0, 1) if start == -20 else 1,
        ]
        assert total.max() < 0 if info["limit_violation"] else total == pytest.approx(expected, abs=1e-4)
        seen.append((start, states[1][1]))
    assert len({start for start, _ in seen}) > 5
    assert len({rate for start, rate in seen if start == 60}) > 3


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_each_env_passes_the_checkers_and_its_forms_agree(job):
    name = JOBS[job].env
    env = gym.make(f"{name}-v1", render_mode="rgb_array")
    check_env(env.unwrapped, skip_render_check=True)
    env_checker.check_env(env.unwrapped)
    batched = gym.make_vec(f"{name}-v1", 2)
    several = gym.make(f"{name}MO-v1")
    for each in (env, batched, several):
        each.reset(seed=3)
    first = env.render()
    action = np.full(env.action_space.shape, 0.01, dtype=np.float32)
    observation, *_, info = env.step(action)
    np.testing.assert_array_equal(batched.step(np.stack([action] * 2))[0][0], observation)
    np.testing.assert_allclose(several.step(action)[1], info["vector_reward"], rtol=1e-6)
    assert first.shape == (400, 608, 3)
    assert (env.render() != first).any()


def test_with_its_tuned_base_an_idle_policy_earns_that_controllers_score():
    env = gym.make("DeadTime-v1", base="tuned", reward="satisfaction")
    total = 0.0
    over = False
    env.reset(seed=0, options={"scenario": "push", "params": {"load": 1}})
    while not over:
        _, reward, over, _, _ = env.step(np.zeros(1))
        total += reward
    assert total == pytest.approx(
        score(load_task("dead-time"), load_controller(tuned_file("dead-time"))).min_satisfaction, abs=1e-3
    )
