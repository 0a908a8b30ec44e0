"""The frames that the envs draw."""

import gymnasium as gym
import numpy as np
from support.envs import ENVS, each_env


@each_env
def test_frames_show_the_state(env_id):
    env = gym.make(env_id, render_mode="rgb_array", **ENVS[env_id])
    size = env.unwrapped.model.plant.n_states
    frames = []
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
