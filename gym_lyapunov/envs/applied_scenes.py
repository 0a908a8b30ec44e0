"""Pictures of the plants from industry and medicine. Each draws a state, and in green the goal."""

from typing import TYPE_CHECKING

import numpy as np

from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.envs.scenes import BLUE, FAINT, GREEN, INK, MARK, ORANGE, WIDTH, glow, thermometer
from gym_lyapunov.plants.applied import ARM_LENGTHS

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

_BAR_TOP = 100  # pixels
_BAR_BOTTOM = 350


def oven(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the oven's chamber and its element, which glow with their temperatures, and a thermometer.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: The temperatures of the element and of the air, in K above the room.
        goal: The state to reach, whose air temperature is the green mark.
    """
    shown = (50.0, 200.0)
    pen.rounded_rectangle([80, 90, 370, 360], 14, fill=FAINT, outline=INK, width=3)
    pen.rectangle([105, 115, 345, 280], fill=glow(state[1], shown), outline=INK, width=2)
    coil = [(115 + 20 * turn, 320 + 16 * (-1) ** turn) for turn in range(12)]
    pen.line(coil, fill=glow(state[0], shown), width=7, joint="curve")
    thermometer(pen, state[1], goal[1], shown)


def boost(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the converter's circuit, with a bar for the inductor's current and one for the output voltage.

    Args:
        pen: Draws on the frame.
        model: Its state limits are the ends of the bars.
        state: The current in A, and the voltage in V.
        goal: The values to reach, which are the green marks.
    """
    top = 150
    ground = 310
    middle = (top + ground) / 2
    pen.line([80, top, 45, top, 45, ground, 400, ground, 400, top, 170, top], fill=INK, width=3)
    pen.circle([45, middle], 26, fill="white", outline=INK, width=3)  # the supply
    for turn in range(80, 170, 30):  # the inductor
        pen.arc([turn, top - 15, turn + 30, top + 15], 180, 360, fill=INK, width=3)
    for end, contact in ((top, middle - 24), (ground, middle + 24)):
        pen.line([200, end, 200, contact], fill=INK, width=3)
    pen.line([200, middle + 24, 222, middle - 20], fill=ORANGE, width=5)  # the switch
    pen.polygon([(245, top - 16), (245, top + 16), (273, top)], fill=INK)  # the diode
    pen.line([273, top - 16, 273, top + 16], fill=INK, width=3)
    for end, plate in ((top, middle - 7), (ground, middle + 7)):  # the capacitor
        pen.line([325, end, 325, plate, 301, plate, 349, plate], fill=INK, width=3)
    pen.rectangle([386, middle - 36, 414, middle + 36], fill="white", outline=INK, width=3)  # the load
    for place, (x, label) in enumerate(((480, "A"), (550, "V"))):
        _bar(pen, x, label, state[place], goal[place], model.plant.state_limits[:, place])


def insulin(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw bars for the food in the gut, the insulin under the skin, and the glucose with its range.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: The glucose in mg/dl, the insulin's action and two depots in U/h, and the gut's two parts in g.
        goal: The state to reach, which the green marks show.
    """
    shown = np.array([40.0, 300.0])
    low, high = np.interp([70, 180], shown, (_BAR_BOTTOM, _BAR_TOP))
    pen.rectangle([410, high, 530, low], fill=GREEN)
    _bar(pen, 140, "food", state[4:].sum(), goal[4:].sum(), np.array([0.0, 100.0]))
    _bar(pen, 300, "insulin", state[2:4].mean(), goal[2:4].mean(), np.array([0.0, 5.0]))
    _bar(pen, 470, "glucose", state[0], goal[0], shown)


def wind_turbine(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the turbine from the side with its sway magnified, a blade's section, and a bar for the rotor's speed.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: The rotor's speed in rad/s, the pitch in rad, and the tower top's position in m.
        goal: The state to reach, whose speed is the green mark.
    """
    pixels_per_metre = 80  # of sway
    x = 150 + pixels_per_metre * state[2]
    hub = 180
    heights = np.linspace(0, 1, 12)
    pen.line([(150 + (x - 150) * each**2, 380 - (380 - hub) * each) for each in heights], fill=FAINT, width=12)
    pen.rounded_rectangle([x - 28, hub - 12, x + 36, hub + 12], 6, fill=BLUE)
    pen.ellipse([x - 40, hub - 115, x - 28, hub + 115], fill=ORANGE)
    across, along = 70 * np.array([np.sin(state[1]), np.cos(state[1])])
    pen.line([360, 150, 360, 300], fill=FAINT, width=2)
    pen.line([360 - across, 225 - along, 360 + across, 225 + along], fill=ORANGE, width=9)
    pen.text((360, _BAR_BOTTOM + 18), "pitch", fill=INK, font_size=16, anchor="mm")
    _bar(pen, 510, "speed", state[0], goal[0], np.array([1.17, 1.37]))


def pmsm(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the current as a vector within its circle, and a bar for the speed.

    Args:
        pen: Draws on the frame.
        model: It gives the limits of the current and of the speed.
        state: The currents on the d and q axes in A, and the speed in rad/s.
        goal: The state to reach, which the green disc and mark show.
    """
    x = 220
    y = 225
    radius = 150
    pixels_per_amp = radius / model.plant.limits["amps"][1]
    tip, wanted = ((x + pixels_per_amp * each[0], y - pixels_per_amp * each[1]) for each in (state, goal))
    pen.line([x - radius, y, x + radius, y, x, y, x, y - radius, x, y + radius], fill=FAINT, width=2)
    pen.circle([x, y], radius, outline=INK, width=3)
    pen.circle(wanted, 13, fill=GREEN)
    pen.line([x, y, *tip], fill=ORANGE, width=6)
    pen.circle(tip, 7, fill=ORANGE)
    _bar(pen, 490, "speed", state[2], goal[2], model.plant.state_limits[:, 2])


def neutralisation(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the stirred tank, from orange when acid to blue when alkaline, and a bar for the pH.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: Its first entry is the pH.
        goal: The state to reach, whose pH is the green mark.
    """
    shown = np.array([4.0, 11.0])
    pen.rectangle([120, 170, 340, 360], fill=glow(-state[0], (-shown[1], -shown[0])))
    pen.line([120, 130, 120, 360, 340, 360, 340, 130], fill=INK, width=3)
    pen.line([50, 100, 160, 100, 160, 150], fill=ORANGE, width=9, joint="curve")
    pen.line([410, 100, 300, 100, 300, 150], fill=BLUE, width=9, joint="curve")
    pen.line([230, 90, 230, 315, 190, 315, 270, 315], fill=INK, width=5)
    _bar(pen, 490, "pH", state[0], goal[0], shown)


def fractionator(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the column with its three draws, and a bar for each output.

    Args:
        pen: Draws on the frame.
        model: Its plant gives the outputs.
        state: Those of the transfer functions, of which the first is the top output.
        goal: The state to reach, whose outputs are the green marks.
    """
    pen.rounded_rectangle([80, 75, 170, 375], 40, fill=FAINT, outline=INK, width=3)
    for tray in range(120, 350, 30):
        pen.line([92, tray, 158, tray], fill=INK, width=1)
    for draw in (110, 225, 340):
        pen.line([170, draw, 230, draw], fill=BLUE, width=7)
    pen.line([20, 330, 80, 330], fill=ORANGE, width=9)
    both = np.array([state, goal])
    others = model.plant.readout.traced(["middle", "bottom"])(both, np.zeros((2, model.plant.n_inputs)))
    outputs = {"top": both[:, 0], "middle": others[:, 0], "bottom": others[:, 1]}
    for x, (name, (value, wanted)) in zip((320, 420, 520), outputs.items(), strict=True):
        _bar(pen, x, name, value, wanted, np.array([-0.6, 0.6]))


def arm(pen: "ImageDraw", model: EnvModel, state: np.ndarray, goal: np.ndarray) -> None:
    """Draw the two-link arm.

    Args:
        pen: Draws on the frame.
        model: Not used.
        state: It begins with the shoulder's and the elbow's angles, in rad.
        goal: The state to reach, whose pose is green.
    """
    pixels_per_metre = 200
    shoulder = np.array([WIDTH / 2 - 60, 230])

    def joints(angles: np.ndarray) -> list[tuple[float, float]]:
        directions = np.column_stack([np.cos(angles[:2].cumsum()), -np.sin(angles[:2].cumsum())])
        ends = shoulder + pixels_per_metre * (np.array(ARM_LENGTHS)[:, None] * directions).cumsum(axis=0)
        return [tuple(each) for each in (shoulder, *ends)]

    pen.line([*shoulder, shoulder[0], 390], fill=FAINT, width=22)
    pen.line(joints(goal), fill=GREEN, width=26, joint="curve")
    *hinges, tip = joints(state)
    pen.line([*hinges, tip], fill=BLUE, width=11)
    for hinge in hinges:
        pen.circle(hinge, 9, fill=INK)
    pen.circle(tip, 13, fill=ORANGE)


def _bar(pen: "ImageDraw", x: float, label: str, value: float, wanted: float, shown: np.ndarray) -> None:
    level, mark = np.interp([value, wanted], shown, (_BAR_BOTTOM, _BAR_TOP))
    pen.rectangle([x - 14, level, x + 14, _BAR_BOTTOM], fill=BLUE)
    pen.rectangle([x - 14, _BAR_TOP, x + 14, _BAR_BOTTOM], outline=FAINT)
    pen.line([x - 24, mark, x + 24, mark], fill=MARK, width=3)
    pen.text((x, _BAR_BOTTOM + 18), label, fill=INK, font_size=16, anchor="mm")
