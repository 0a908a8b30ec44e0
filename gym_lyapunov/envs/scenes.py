"""Pictures of plants. Each scene draws a state, and in green the goal, which is the equilibrium to reach."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.envs.model import EnvModel

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

WIDTH = 608  # pixels; a multiple of 16, as video codecs like
HEIGHT = 400  # pixels; also a multiple of 16

INK = "#222222"  # text and thin parts
FAINT = "#c8c8c8"  # tracks and outlines
BLUE = "#2a6fb0"  # bodies, bars and liquid
ORANGE = "#e08a1e"  # poles, loads and rotors
GREEN = "#cfe8cf"  # the goal, as an area
MARK = "#3c9a3c"  # the goal, as a line

_GAUGE_SPAN = 1.5  # a full bar is this many of its state's scales

Scene = Callable[["ImageDraw", EnvModel, np.ndarray, np.ndarray], None]
"""Draws on a frame, given the env, the true state and the goal."""


def gauges(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw any plant, as a bar for each state that starts from its value at the nominal equilibrium.

    Args:
        pen: Draws on the frame.
        model: Gives the states' names, scales and nominal equilibrium.
        state: The true state, of shape (n_states,).
        goal: The state to reach, which is marked on each bar.
    """
    pitch = min(60, (HEIGHT - 70) / len(state))
    middle = 380
    half_width = 200
    ends, marks = (
        half_width * np.clip((each - model.operating_point.x) / model.scale / _GAUGE_SPAN, -1, 1)
        for each in (state, goal)
    )
    for row, (name, end, mark) in enumerate(zip(model.plant.states, ends, marks, strict=True)):
        top = 60 + row * pitch
        bottom = 60 + (row + 0.6) * pitch
        pen.text((16, (top + bottom) / 2), name, fill=INK, font_size=min(16, pitch * 0.8), anchor="lm")
        pen.rectangle([middle - half_width, top, middle + half_width, bottom], outline=FAINT)
        pen.rectangle([middle + min(0, end), top, middle + max(0, end), bottom], fill=BLUE)
        pen.line([middle + mark, top - 4, middle + mark, bottom + 4], fill=MARK, width=3)


def cartpole(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the cart-pole. The cart stays in the middle, because its position is not part of the model.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Its first entry is the angle from upright, in rad.
        goal: Not used. The green sector is 6 degrees either side of upright.
    """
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
    """Draw the overhead crane. A push to the right swings the load to the left, which is a positive angle.

    Args:
        pen: Draws on the frame.
        model: Gives the rope's nominal length.
        state: Entry 0 is the trolley's position in m, and entry 2 the rope's angle in rad.
        goal: Not used. The green strip is 0.05 m either side of the origin.
    """
    pixels_per_metre = 160 / max(1.0, float(model.plant.params["length"]), abs(state[0]) / 1.6)
    y = 170
    x = WIDTH / 2 + pixels_per_metre * state[0]
    rope = pixels_per_metre * model.plant.params["length"]
    pen.rectangle([WIDTH / 2 - 0.05 * pixels_per_metre, 60, WIDTH / 2 + 0.05 * pixels_per_metre, HEIGHT], fill=GREEN)
    pen.line([0, y, WIDTH, y], fill=FAINT, width=5)
    load = [x - rope * np.sin(state[2]), y + rope * np.cos(state[2])]
    pen.rounded_rectangle([x - 30, y - 14, x + 30, y + 14], 5, fill=BLUE)
    pen.line([x, y, *load], fill=INK, width=2)
    pen.circle(load, 15, fill=ORANGE)


def motor(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the motor's shaft as a dial.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Its first entry is the shaft's angle, in rad.
        goal: The state to reach, whose angle is the green hand.
    """
    x = WIDTH / 2
    y = 220
    radius = 150
    pen.circle([x, y], radius, outline=FAINT, width=4)
    for angle, colour, width in ((goal[0], GREEN, 16), (state[0], ORANGE, 6)):
        pen.line([x, y, x + radius * np.sin(angle), y - radius * np.cos(angle)], fill=colour, width=width)
    pen.circle([x, y], 22, fill=BLUE)


def two_masses(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw two masses that are joined by a spring.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Entries 0 and 2 are the positions of the left and the right mass.
        goal: Not used. The green strip is the right mass's origin.
    """
    pixels_per_metre = 35
    y = 240
    half_spacing = 130
    half_side = 35
    left = WIDTH / 2 - half_spacing + pixels_per_metre * state[0]
    right = WIDTH / 2 + half_spacing + pixels_per_metre * state[2]
    pen.rectangle([WIDTH / 2 + half_spacing - 4, 120, WIDTH / 2 + half_spacing + 4, y + half_side], fill=GREEN)
    pen.line([0, y + half_side, WIDTH, y + half_side], fill=FAINT, width=3)
    coils = zip(np.linspace(left + half_side, right - half_side, 14), [0, *[-12, 12] * 6, 0], strict=True)
    pen.line([(x, y + rise) for x, rise in coils], fill=INK, width=2)
    for x, colour in ((left, BLUE), (right, ORANGE)):
        pen.rounded_rectangle([x - half_side, y - half_side, x + half_side, y + half_side], 6, fill=colour)


def four_tanks(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the four tanks, with the first two below the others.

    Args:
        pen: Draws on the frame.
        model: Its upper state limits are the levels of full tanks.
        state: The four levels.
        goal: The levels to reach, which are the green lines.
    """
    height = 140
    half_width = 60
    floors = [(200, 385), (408, 385), (200, 215), (408, 215)]
    for (x, floor), level, mark, full in zip(floors, state, goal, model.plant.state_limits[1], strict=True):
        surface, wanted = floor - height * np.clip(np.array([level, mark]) / full, 0, 1)
        pen.rectangle([x - half_width, surface, x + half_width, floor], fill=BLUE)
        pen.line(
            [
                x - half_width,
                floor - height,
                x - half_width,
                floor,
                x + half_width,
                floor,
                x + half_width,
                floor - height,
            ],
            fill=INK,
            width=3,
        )
        pen.line([x - half_width - 14, wanted, x + half_width + 14, wanted], fill=MARK, width=2)


def cart_pendulum(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the inverted pendulum on its cart.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Entry 0 is the cart's position in m, and entry 2 the angle from upright in rad.
        goal: The state to reach, whose position is the green strip.
    """
    pixels_per_metre = 480
    y = 320
    length = 230
    x = WIDTH / 2 + pixels_per_metre * state[0]
    wanted = WIDTH / 2 + pixels_per_metre * goal[0]
    pen.rectangle([wanted - 4, 70, wanted + 4, y + 26], fill=GREEN)
    pen.line([0, y + 26, WIDTH, y + 26], fill=FAINT, width=3)
    pen.rounded_rectangle([x - 45, y - 6, x + 45, y + 24], 6, fill=BLUE)
    pen.line([x, y, x + length * np.sin(state[2]), y - length * np.cos(state[2])], fill=ORANGE, width=8)
    pen.circle([x, y], 6, fill=INK)


def lane(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the car in its lane from above, heading up the page.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Entry 0 is the offset to the left in m, and entry 2 the heading error in rad.
        goal: The state to reach, whose offset is the green strip.
    """
    pixels_per_metre = 60
    half_lane = 1.8  # m
    half_car = np.array([0.9, 2.1])  # m, across and along
    wanted = WIDTH / 2 - pixels_per_metre * goal[0]
    pen.rectangle([wanted - 3, 60, wanted + 3, HEIGHT], fill=GREEN)
    for edge in (WIDTH / 2 - pixels_per_metre * half_lane, WIDTH / 2 + pixels_per_metre * half_lane):
        pen.line([edge, 60, edge, HEIGHT], fill=FAINT, width=5)
    corners = pixels_per_metre * half_car * [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    pen.polygon(_placed(corners, WIDTH / 2 - pixels_per_metre * state[0], 235, state[2]), outline=BLUE, width=5)


def quadrotor(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the planar quadrotor from the side.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: It begins with the position to the right and upwards in m, and the anticlockwise tilt in rad.
        goal: The state to reach, whose position is the green disc.
    """
    pixels_per_metre = 130
    middle = 225
    arm = 0.25 * pixels_per_metre
    x = WIDTH / 2 + pixels_per_metre * state[0]
    y = middle - pixels_per_metre * state[1]
    pen.circle([WIDTH / 2 + pixels_per_metre * goal[0], middle - pixels_per_metre * goal[1]], 16, fill=GREEN)
    pen.line(_placed(np.array([[-arm, -10], [-arm, 0], [arm, 0], [arm, -10]]), x, y, state[2]), fill=INK, width=4)
    for side in (-arm, arm):
        pen.line(_placed(np.array([[side - 16, -11], [side + 16, -11]]), x, y, state[2]), fill=ORANGE, width=4)
    pen.circle([x, y], 7, fill=BLUE)


def _placed(points: np.ndarray, x: float, y: float, angle: float) -> list[tuple[float, float]]:
    """The points, turned anticlockwise on the screen by `angle` in rad, and moved to (x, y)."""
    sin = np.sin(angle)
    cos = np.cos(angle)
    return [(x + cos * right + sin * down, y - sin * right + cos * down) for right, down in points]
