"""Draws the pictures of the manual's env pages, each a frame that the env renders itself."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageOps

from gym_lyapunov.envs.suite import JOBS

FOLDER = Path(__file__).resolve().parents[1] / "docs/envs/images"
MARGIN = 16  # pixels that are kept below the drawing
COLOURS = 32

# The seed picks the scenario, and the steps a moment at which the plant is on its way to the target.
SEED_AND_STEPS = {
    "motor": (2, 8),
    "dead-time": (0, 25),
    "heater": (2, 40),
    "two-masses": (0, 40),
    "buck": (0, 3),
    "reactor": (2, 4),
    "four-tanks": (0, 20),
    "cart-pendulum": (0, 25),
    "lane": (2, 15),
    "quadrotor": (3, 8),
}


def draw(name: str, env_id: str, seed: int, steps: int, **keywords: Any) -> None:
    """Write the frame after some steps with an action of zero, which leaves any base controller to act alone."""
    env = gym.make(env_id, render_mode="rgb_array", **keywords)
    env.reset(seed=seed)
    for _ in range(steps):
        env.step(np.zeros_like(env.action_space.sample()))
    image = Image.fromarray(np.asarray(env.render()))
    *_, bottom = ImageOps.invert(image).getbbox() or (image.height,)
    image = image.crop((0, 0, image.width, min(bottom + MARGIN, image.height)))
    image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE).save(FOLDER / f"{name}.png", optimize=True)


def main() -> None:
    draw("cartpole", "CartPoleLyapunov-v0", 0, 0, start={"angle": 0.4})
    draw("crane", "OverheadCrane-v0", 0, 0)
    draw("task", "LyapunovTask-v0", 0, 0, task="crane-tight")
    for name, job in JOBS.items():
        draw(name, f"{job.env}-v0", *SEED_AND_STEPS[name], base="tuned")


if __name__ == "__main__":
    main()
