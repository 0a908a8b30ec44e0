"""Frames drawn with Pillow, which needs no display, and a pygame window for `human` mode."""

from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np

from gym_lyapunov.envs.batch import Batch
from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.scenes import HEIGHT, INK, WIDTH, Scene
from gym_lyapunov.errors import require_known
from gym_lyapunov.tasks.units import time_text

if TYPE_CHECKING:
    import pygame
    from PIL.Image import Image

MODES = ["rgb_array", "human"]
_MOST_LINES = 2  # of the caption
_FONT_SIZE = 14
_MARGIN = 16  # pixels
_GAP = "    "
_DECIMALS = 12  # so that what has decayed reads as 0
_MOST_FPS = 1000


class Display:
    """Turns states into frames, and shows them in `human` mode.

    Args:
        model: The env whose episodes are drawn.
        scene: Draws its plant.
        mode: "rgb_array", "human", or None for no frames.

    Attributes:
        fps: The frames per second that play an episode in real time, kept between 1 and 1,000.
    """

    def __init__(self, model: EnvModel, scene: Scene, mode: str | None) -> None:
        require_known("render_mode", filter(None, [mode]), MODES)
        self._model = model
        self._scene = scene
        self._mode = mode
        self._period = model.plant.dt * model.hold
        self.fps = int(np.clip(round(1 / self._period), 1, _MOST_FPS))
        self._window: tuple[pygame.Surface, pygame.time.Clock] | None = None

    def show(self, batch: Batch, lane: int = 0) -> np.ndarray | None:
        """Draw the present state of one episode, with its time and states as a caption.

        Args:
            batch: The episodes.
            lane: The index of the one to draw.

        Returns:
            In `rgb_array` mode the frame, of shape (HEIGHT, WIDTH, 3) and type uint8. Otherwise None.
        """
        if self._mode is None:
            gym.logger.warn("render() does nothing without a render_mode. Pass one to gym.make.")
            return None
        from PIL import Image, ImageDraw

        image = Image.new("RGB", (WIDTH, HEIGHT), "white")
        pen = ImageDraw.Draw(image)
        state = batch.states[lane]
        self._scene(pen, self._model, state, self._model.goal(batch.memory[lane]))
        names = self._model.plant.states
        values = [f"{name} {round(value, _DECIMALS):+.4g}" for name, value in zip(names, state, strict=True)]
        lines = [f"t {time_text(batch.elapsed[lane] * self._period)}"]
        for value in values:
            if pen.textlength(lines[-1] + _GAP + value, font_size=_FONT_SIZE) <= WIDTH - 2 * _MARGIN:
                lines[-1] += _GAP + value
            else:
                lines.append(value)
        pen.text((_MARGIN, 12), "\n".join(lines[:_MOST_LINES]), fill=INK, font_size=_FONT_SIZE)
        if self._mode == "rgb_array":
            return np.array(image)
        self._present(image)
        return None

    def _present(self, image: "Image") -> None:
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
        """Close the window, if one is open."""
        if self._window is not None:
            import pygame

            pygame.display.quit()
            self._window = None
