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


def dead_time(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the lag with dead time as a tank that a long pipe feeds.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: The level's deviation from the middle of the tank, whose height stands for 2.
        goal: The level to reach, which is the green line.
    """
    floor = 370
    height = 230
    surface, wanted = floor - height * np.clip((np.array([state[0], goal[0]]) + 1) / 2, 0, 1)
    pen.line([60, 100, 440, 100, 440, 130], fill=FAINT, width=18, joint="curve")
    pen.polygon([(70, 82), (70, 118), (120, 82), (120, 118)], fill=ORANGE)  # the valve
    pen.rectangle([360, surface, 520, floor], fill=BLUE)
    pen.line([360, floor - height, 360, floor, 520, floor, 520, floor - height], fill=INK, width=3)
    pen.line([520, floor - 8, 590, floor - 8], fill=BLUE, width=10)
    pen.line([344, wanted, 536, wanted], fill=MARK, width=3)


def heater(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the heater's element, which glows with its temperature, and a thermometer.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: The temperature in degrees Celsius.
        goal: The temperature to reach, which is the green mark.
    """
    shown = (20.0, 65.0)
    colour = glow(state[0], shown)
    for fin in range(120, 330, 35):
        pen.rectangle([fin, 110, fin + 14, 250], fill=colour)
    pen.rounded_rectangle([110, 240, 319, 330], 8, fill=colour, outline=INK, width=2)
    pen.line([(130 + 17 * turn, 285 + 22 * (-1) ** turn) for turn in range(11)], fill=INK, width=3)
    thermometer(pen, state[0], goal[0], shown)


def buck(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the converter's circuit, with a bar for the inductor's current and one for the output voltage.

    Args:
        pen: Draws on the frame.
        model: Its upper state limits are the ends of the bars.
        state: The current in A, and the voltage in V.
        goal: The values to reach, which are the green marks.
    """
    top = 190
    ground = 350
    middle = (top + ground) / 2
    pen.line([100, top, 50, top, 50, ground, 470, ground, 470, top, 340, top], fill=INK, width=3)
    pen.circle([50, middle], 26, fill="white", outline=INK, width=3)  # the supply
    pen.line([100, top, 146, top - 24], fill=ORANGE, width=5)  # the switch
    pen.line([150, top, 220, top], fill=INK, width=3)
    pen.line([185, top, 185, ground], fill=INK, width=3)
    pen.polygon([(167, middle + 14), (203, middle + 14), (185, middle - 14)], fill=INK)  # the diode
    pen.line([167, middle - 14, 203, middle - 14], fill=INK, width=3)
    for turn in range(220, 340, 30):  # the inductor
        pen.arc([turn, top - 15, turn + 30, top + 15], 180, 360, fill=INK, width=3)
    for end, plate in ((top, middle - 7), (ground, middle + 7)):  # the capacitor
        pen.line([390, end, 390, plate, 366, plate, 414, plate], fill=INK, width=3)
    pen.rectangle([456, middle - 36, 484, middle + 36], fill="white", outline=INK, width=3)  # the load
    amps, volts = np.clip(np.array([state, goal]) / model.plant.state_limits[1], 0, 1).T
    pen.rectangle([180, 110, 180 + 200 * amps[0], 134], fill=BLUE)
    pen.rectangle([180, 110, 380, 134], outline=FAINT)
    pen.line([180 + 200 * amps[1], 104, 180 + 200 * amps[1], 140], fill=MARK, width=3)
    pen.rectangle([530, ground - 240 * volts[0], 554, ground], fill=BLUE)
    pen.rectangle([530, ground - 240, 554, ground], outline=FAINT)
    pen.line([524, ground - 240 * volts[1], 560, ground - 240 * volts[1]], fill=MARK, width=3)


def reactor(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the stirred tank in its cooling jacket, and a thermometer.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Its second entry is the temperature in K.
        goal: The state to reach, whose temperature is the green mark.
    """
    shown = (340.0, 360.0)
    pen.rounded_rectangle([110, 170, 350, 370], 30, fill=FAINT)
    pen.rounded_rectangle([135, 120, 325, 348], 22, fill=glow(state[1], shown), outline=INK, width=3)
    pen.line([50, 90, 170, 90, 170, 120], fill=INK, width=6)
    pen.line([230, 80, 230, 300], fill=INK, width=4)
    for blade in (180, 230):
        pen.ellipse([blade, 290, blade + 50, 310], fill=INK)
    thermometer(pen, state[1], goal[1], shown)


def glow(temperature: float, shown: tuple[float, float]) -> tuple[int, ...]:
    """Choose the colour of a temperature.

    Args:
        temperature: In any unit.
        shown: The temperatures that are blue and orange.

    Returns:
        Its red, green and blue.
    """
    cold, hot = (np.array(list(bytes.fromhex(colour[1:]))) for colour in (BLUE, ORANGE))
    return tuple((cold + np.interp(temperature, shown, (0, 1)) * (hot - cold)).astype(int).tolist())


def thermometer(pen: "ImageDraw", temperature: float, wanted: float, shown: tuple[float, float]) -> None:
    """Draw a thermometer on the right of the frame.

    Args:
        pen: Draws on the frame.
        temperature: What it shows.
        wanted: Where its green mark is.
        shown: The temperatures at its bottom and its top.
    """
    x = 470
    level, mark = np.interp([temperature, wanted], shown, (330, 80))
    pen.rounded_rectangle([x - 12, 70, x + 12, 345], 12, outline=INK, width=2)
    pen.rectangle([x - 7, level, x + 7, 345], fill=ORANGE)
    pen.circle([x, 350], 22, fill=ORANGE, outline=INK, width=2)
    pen.line([x - 30, mark, x + 30, mark], fill=MARK, width=3)


def _placed(points: np.ndarray, x: float, y: float, angle: float) -> list[tuple[float, float]]:
    """The points, turned anticlockwise on the screen by `angle` in rad, and moved to (x, y)."""
    sin = np.sin(angle)
    cos = np.cos(angle)
    return [(x + cos * right + sin * down, y - sin * right + cos * down) for right, down in points]
