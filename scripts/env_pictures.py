"""Draws the pictures of the manual's env pages, from frames that the env renders itself."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageOps

from gym_lyapunov import load_task
from gym_lyapunov.envs.suite import JOBS

FOLDER = Path(__file__).resolve().parents[1] / "docs/envs/images"
MARGIN = 16  # pixels that are kept below the drawing
COLOURS = 32
FRAMES = 40  # of an animation
FRAME_MILLISECONDS = 80
SHOWN_FRACTION = 0.35  # of an episode, within which the tuned controllers have settled


def frames(
    env_id: str, steps: Sequence[int], options: dict[str, object] | None = None, **keywords: Any
) -> list[Image.Image]:
    """The frames after these numbers of steps with an action of zero, which leaves any base controller to act alone."""
    env = gym.make(env_id, render_mode="rgb_array", **keywords)
    env.reset(seed=0, options=options)
    images = []
    for step in range(max(steps) + 1):
        if step in steps:
            images.append(Image.fromarray(np.asarray(env.render())))
        env.step(np.zeros_like(env.action_space.sample()))
    bottom = max((ImageOps.invert(image).getbbox() or (image.height,))[-1] for image in images)
    box = (0, 0, images[0].width, min(bottom + MARGIN, images[0].height))
    return [image.crop(box).quantize(COLOURS, Image.Quantize.MAXCOVERAGE) for image in images]


def main() -> None:
    stills = {
        "cartpole": frames("CartPoleLyapunov-v0", [0], start={"angle": 0.4}),
        "crane": frames("OverheadCrane-v0", [0]),
        "task": frames("LyapunovTask-v0", [0], task="crane-tight"),
    }
    for name, (image,) in stills.items():
        image.save(FOLDER / f"{name}.png", optimize=True)
    for name, job in JOBS.items():
        task = load_task(name)
        steps = np.linspace(0, SHOWN_FRACTION * task.steps, FRAMES).astype(int).tolist()
        first, *others = frames(f"{job.env}-v1", steps, {"scenario": next(iter(task.scenarios))}, base="tuned")
        first.save(FOLDER / f"{name}.gif", save_all=True, append_images=others, duration=FRAME_MILLISECONDS, loop=0)


if __name__ == "__main__":
    main()
