"""Pictures of plants. Each scene draws a state, and in green the goal: where the states should now rest."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.envs.model import EnvModel

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

WIDTH, HEIGHT = 608, 400  # multiples of 16, as video codecs like
INK, FAINT, BLUE, ORANGE, GREEN, MARK = "#222222", "#c8c8c8", "#2a6fb0", "#e08a1e", "#cfe8cf", "#3c9a3c"

Scene = Callable[["ImageDraw", EnvModel, np.ndarray, np.ndarray], None]


def gauges(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """For any plant: a bar for each state, from its nominal rest value."""
    pitch = min(60, (HEIGHT - 70) / len(state))
    middle = 380
    half = 200
    ends, marks = (
        half * np.clip((each - model.operating_point.x) / model.scale / 1.5, -1, 1) for each in (state, goal)
    )
    for row, (name, end, mark) in enumerate(zip(model.plant.states, ends, marks, strict=True)):
        top = 60 + row * pitch
        bottom = 60 + (row + 0.6) * pitch
        pen.text((16, (top + bottom) / 2), name, fill=INK, font_size=min(16, pitch * 0.8), anchor="lm")
        pen.rectangle([middle - half, top, middle + half, bottom], outline=FAINT)
        pen.rectangle([middle + min(0, end), top, middle + max(0, end), bottom], fill=BLUE)
        pen.line([middle + mark, top - 4, middle + mark, bottom + 4], fill=MARK, width=3)


def cartpole(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """The cart stays in the middle, because its position is not part of the model."""
    x = WIDTH / 2
    y = 300
    length = 220
    pen.pieslice([x - length, y - length, x + length, y + length], -96, -84, fill=GREEN)
    pen.line([0, y + 42, WIDTH, y + 42], fill=FAINT, width=3)
    pen.rounded_rectangle([x - 60, y - 6, x + 60, y + 28], 6, fill=BLUE)
    for wheel in (x - 36, x + 36):
        pen.circle([wheel, y + 30], 11, fill=INK)
    pen.line([x, y, x + length * np.sin(state[0]), y - length * np.cos(state[0])], fill=ORANGE, width=10)
    pen.circle([x, y], 7, fill=INK)


def crane(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """A push to the right swings the load to the left, which is a positive angle."""
    metre = 160 / max(1.0, float(model.plant.params["length"]), abs(state[0]) / 1.6)
    y = 170
    x = WIDTH / 2 + metre * state[0]
    rope = metre * model.plant.params["length"]
    pen.rectangle([WIDTH / 2 - 0.05 * metre, 60, WIDTH / 2 + 0.05 * metre, HEIGHT], fill=GREEN)
    pen.line([0, y, WIDTH, y], fill=FAINT, width=5)
    load = [x - rope * np.sin(state[2]), y + rope * np.cos(state[2])]
    pen.rounded_rectangle([x - 30, y - 14, x + 30, y + 14], 5, fill=BLUE)
    pen.line([x, y, *load], fill=INK, width=2)
    pen.circle(load, 15, fill=ORANGE)


def motor(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    x = WIDTH / 2
    y = 220
    radius = 150
    pen.circle([x, y], radius, outline=FAINT, width=4)
    for angle, colour, width in ((goal[0], GREEN, 16), (state[0], ORANGE, 6)):
        pen.line([x, y, x + radius * np.sin(angle), y - radius * np.cos(angle)], fill=colour, width=width)
    pen.circle([x, y], 22, fill=BLUE)


def two_masses(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    metre = 35
    y = 240
    apart = 130
    half = 35
    left = WIDTH / 2 - apart + metre * state[0]
    right = WIDTH / 2 + apart + metre * state[2]
    pen.rectangle([WIDTH / 2 + apart - 4, 120, WIDTH / 2 + apart + 4, y + half], fill=GREEN)
    pen.line([0, y + half, WIDTH, y + half], fill=FAINT, width=3)
    coils = zip(np.linspace(left + half, right - half, 14), [0, *[-12, 12] * 6, 0], strict=True)
    pen.line([(x, y + rise) for x, rise in coils], fill=INK, width=2)
    for x, colour in ((left, BLUE), (right, ORANGE)):
        pen.rounded_rectangle([x - half, y - half, x + half, y + half], 6, fill=colour)


def four_tanks(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    height = 140
    half = 60
    floors = [(200, 385), (408, 385), (200, 215), (408, 215)]
    for (x, floor), level, mark, full in zip(floors, state, goal, model.plant.state_limits[1], strict=True):
        surface, wanted = floor - height * np.clip(np.array([level, mark]) / full, 0, 1)
        pen.rectangle([x - half, surface, x + half, floor], fill=BLUE)
        pen.line(
            [x - half, floor - height, x - half, floor, x + half, floor, x + half, floor - height], fill=INK, width=3
        )
        pen.line([x - half - 14, wanted, x + half + 14, wanted], fill=MARK, width=2)


def cart_pendulum(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    metre = 480
    y = 320
    length = 230
    x = WIDTH / 2 + metre * state[0]
    wanted = WIDTH / 2 + metre * goal[0]
    pen.rectangle([wanted - 4, 70, wanted + 4, y + 26], fill=GREEN)
    pen.line([0, y + 26, WIDTH, y + 26], fill=FAINT, width=3)
    pen.rounded_rectangle([x - 45, y - 6, x + 45, y + 24], 6, fill=BLUE)
    pen.line([x, y, x + length * np.sin(state[2]), y - length * np.cos(state[2])], fill=ORANGE, width=8)
    pen.circle([x, y], 6, fill=INK)


def lane(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """From above, with the car heading up the page. A positive offset is to its left."""
    metre = 60
    half_lane = 1.8
    half_car = np.array([0.9, 2.1])
    pen.rectangle([WIDTH / 2 - metre * goal[0] - 3, 60, WIDTH / 2 - metre * goal[0] + 3, HEIGHT], fill=GREEN)
    for edge in (WIDTH / 2 - metre * half_lane, WIDTH / 2 + metre * half_lane):
        pen.line([edge, 60, edge, HEIGHT], fill=FAINT, width=5)
    corners = metre * half_car * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    pen.polygon(_placed(corners, WIDTH / 2 - metre * state[0], 235, state[2]), outline=BLUE, width=5)


def quadrotor(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    metre = 130
    middle = 225
    arm = 0.25 * 130
    x = WIDTH / 2 + metre * state[0]
    y = middle - metre * state[1]
    pen.circle([WIDTH / 2 + metre * goal[0], middle - metre * goal[1]], 16, fill=GREEN)
    pen.line(_placed(np.array([[-arm, -10], [-arm, 0], [arm, 0], [arm, -10]]), x, y, state[2]), fill=INK, width=4)
    for side in (-arm, arm):
        pen.line(_placed(np.array([[side - 16, -11], [side + 16, -11]]), x, y, state[2]), fill=ORANGE, width=4)
    pen.circle([x, y], 7, fill=BLUE)


def _placed(points: np.ndarray, x: float, y: float, angle: float) -> list[tuple[float, float]]:
    """Turned anticlockwise on the screen, and moved to (x, y)."""
    sin = np.sin(angle)
    cos = np.cos(angle)
    return [(x + cos * right + sin * down, y - sin * right + cos * down) for right, down in points]
