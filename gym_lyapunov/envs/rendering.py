"""Frames drawn with Pillow, which needs no display, and a pygame window for `human` mode."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import numpy as np

from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.errors import require_known

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

MODES = ["rgb_array", "human"]
WIDTH, HEIGHT = 608, 400  # multiples of 16, as video codecs like
INK, FAINT, BLUE, ORANGE, GREEN = "#222222", "#c8c8c8", "#2a6fb0", "#e08a1e", "#cfe8cf"

Scene = Callable[["ImageDraw", EnvModel, np.ndarray], None]


def cartpole_scene(pen: "ImageDraw", model: EnvModel, state: np.ndarray) -> None:
    """The cart stays in the middle, because its position is not part of the model."""
    x, y, length = WIDTH / 2, 300, 220
    pen.pieslice([x - length, y - length, x + length, y + length], -96, -84, fill=GREEN)
    pen.line([0, y + 42, WIDTH, y + 42], fill=FAINT, width=3)
    pen.rounded_rectangle([x - 60, y - 6, x + 60, y + 28], 6, fill=BLUE)
    for wheel in (x - 36, x + 36):
        pen.circle([wheel, y + 30], 11, fill=INK)
    pen.line([x, y, x + length * np.sin(state[0]), y - length * np.cos(state[0])], fill=ORANGE, width=10)
    pen.circle([x, y], 7, fill=INK)


def crane_scene(pen: "ImageDraw", model: EnvModel, state: np.ndarray) -> None:
    """A push to the right swings the load to the left, which is a positive angle."""
    metre, y = 160 / max(1.0, float(model.plant.params["length"]), abs(state[0]) / 1.6), 170
    x, rope = WIDTH / 2 + metre * state[0], metre * model.plant.params["length"]
    pen.rectangle([WIDTH / 2 - 0.05 * metre, 60, WIDTH / 2 + 0.05 * metre, HEIGHT], fill=GREEN)
    pen.line([0, y, WIDTH, y], fill=FAINT, width=5)
    load = [x - rope * np.sin(state[2]), y + rope * np.cos(state[2])]
    pen.rounded_rectangle([x - 30, y - 14, x + 30, y + 14], 5, fill=BLUE)
    pen.line([x, y, *load], fill=INK, width=2)
    pen.circle(load, 15, fill=ORANGE)


def gauges(pen: "ImageDraw", model: EnvModel, state: np.ndarray) -> None:
    """For any plant: a bar for each state, from its rest value."""
    pitch = min(60, (HEIGHT - 70) / len(state))
    scale = model.features.scale if model.state_scale is None else model.state_scale
    shares = np.clip((state - model.rest.x) / scale / 1.5, -1, 1)
    for row, (name, share) in enumerate(zip(model.plant.states, shares, strict=True)):
        top, middle = 60 + row * pitch, 380
        pen.text((16, top + pitch * 0.3), name, fill=INK, font_size=min(16, pitch * 0.8), anchor="lm")
        pen.rectangle([middle - 200, top, middle + 200, top + pitch * 0.6], outline=FAINT)
        pen.rectangle([middle + min(0, 200 * share), top, middle + max(0, 200 * share), top + pitch * 0.6], fill=BLUE)


class Display:
    """Turns states into frames, and shows them in `human` mode."""

    def __init__(self, model: EnvModel, scene: Scene, mode: str | None) -> None:
        require_known("render_mode", filter(None, [mode]), MODES)
        self._model, self._scene, self._mode = model, scene, mode
        self._period = model.plant.dt * model.hold
        self.fps = max(1, round(1 / self._period))
        self._window: Any = None

    def show(self, state: np.ndarray, step: int) -> np.ndarray | None:
        if self._mode is None:
            gym.logger.warn("render() does nothing without a render_mode. Pass one to gym.make.")
            return None
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (WIDTH, HEIGHT), "white")
        pen = ImageDraw.Draw(image)
        self._scene(pen, self._model, state)
        values = "    ".join(
            f"{name} {value:+.3g}" for name, value in zip(self._model.plant.states, state, strict=True)
        )
        pen.text((16, 14), f"t {step * self._period:.2f} s    {values}", fill=INK, font_size=14)
        if self._mode == "rgb_array":
            return np.array(image)
        self._present(image)
        return None

    def _present(self, image: Any) -> None:
        import pygame

        if self._window is None:
            pygame.display.init()
            pygame.display.set_caption("gym-lyapunov")
            self._window = pygame.display.set_mode(image.size), pygame.time.Clock()
        surface, clock = self._window
        surface.blit(pygame.image.frombytes(image.tobytes(), image.size, "RGB"), (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        clock.tick(self.fps)

    def close(self) -> None:
        if self._window is not None:
            import pygame

            pygame.display.quit()
            self._window = None
