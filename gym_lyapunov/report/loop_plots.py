"""The Bode and Nyquist curves of each controller's loop."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from gym_lyapunov.analysis.margins.linear_margins import LinearMargins, LoopGain
from gym_lyapunov.report.style import BAD, legend
from gym_lyapunov.tasks.margins import Margins

_GAIN_RANGE = 45  # dB either way
_DECADES_BELOW = 1.5  # the frequency axis starts this far below the lowest crossover
_LOWEST_PHASE = -450  # degrees
_HIGHEST_PHASE = 270  # degrees
_NYQUIST_WINDOW = {"xlim": (-3.2, 1.2), "ylim": (-2.2, 2.2)}


@np.errstate(all="ignore")
def bode_and_nyquist(loops: Mapping[str, LinearMargins], colours: Mapping[str, str], asked: Margins | None) -> Figure:
    """Plot each loop gain where its disk margin is least, and in a thin line at the nominal operating point.

    Args:
        loops: The margins of each controller, by its name.
        colours: The colour for each of those names.
        asked: The margins whose disk is shaded in the Nyquist plot, if any.

    Returns:
        The figure, with the Bode plot on the left.
    """
    figure = Figure(figsize=(9.5, 4.8), layout="constrained")
    axes = figure.subplot_mosaic([["gain", "nyquist"], ["phase", "nyquist"]])
    axes["phase"].sharex(axes["gain"])
    lowest = min(_lowest_shown(margins.worst) for margins in loops.values())
    entries: dict[str, Artist] = {}
    for name, margins in loops.items():
        if not np.array_equal(margins.nominal.values, margins.worst.values):
            _draw(axes, margins.nominal, lowest, colours[name], width=0.6)
        entries[name] = _draw(axes, margins.worst, lowest, colours[name], width=1.5)
    highest = max(margins.worst.frequencies[-1] for margins in loops.values())
    low, high = axes["gain"].get_ylim()
    if low < _GAIN_RANGE and high > -_GAIN_RANGE:
        low = max(low, -_GAIN_RANGE)
        high = min(high, _GAIN_RANGE)
    axes["gain"].set(xlim=(lowest, highest), ylim=(low, high), ylabel="gain (dB)")
    axes["gain"].tick_params(labelbottom=False)
    axes["gain"].xaxis.set_major_formatter("{x:g}")  # the default is TeX, which is off
    axes["gain"].xaxis.set_minor_formatter("")
    low, high = axes["phase"].get_ylim()
    phase_range = (max(low, _LOWEST_PHASE), min(high, _HIGHEST_PHASE))
    axes["phase"].set(xlabel="frequency (rad/s)", ylabel="phase (deg)", ylim=phase_range)
    axes["gain"].axhline(0, color=BAD, lw=0.8, ls="--")
    axes["phase"].axhline(-180, color=BAD, lw=0.8, ls="--")
    axes["nyquist"].set(xlabel="real part", ylabel="imaginary part", aspect="equal", **_NYQUIST_WINDOW)
    axes["nyquist"].plot(-1, 0, "+", color=BAD, ms=9)
    if asked is not None and np.isfinite(peak := min(asked.disk_peaks.values())):
        ends = np.array([1 / (0.5 + peak) - 1, 1 / (0.5 - peak) - 1])  # the real L at which |S - 1/2| = peak
        disk = Circle((ends.mean(), 0), np.ptp(ends) / 2, color=BAD, alpha=0.12, lw=0)
        entries["disk margin"] = axes["nyquist"].add_patch(disk)
    legend(figure, entries)
    return figure


def _crossover(loop: LoopGain) -> int:
    """The first place where the gain falls below 1, or else where it is highest."""
    above = np.abs(loop.values) > 1
    crossings = np.flatnonzero(above[:-1] & ~above[1:])
    return int(crossings[0] if len(crossings) else np.nanargmax(np.abs(loop.values)))


def _lowest_shown(loop: LoopGain) -> float:
    return float(max(loop.frequencies[_crossover(loop)] / 10**_DECADES_BELOW, loop.frequencies[0]))


def _draw(axes: Mapping[str, Axes], loop: LoopGain, lowest: float, colour: str, width: float) -> Artist:
    phase = np.degrees(np.unwrap(np.nan_to_num(np.angle(loop.values))))
    phase -= 360 * np.ceil(phase[_crossover(loop)] / 360)  # so that the margin is read from -180
    shown = loop.frequencies >= lowest
    axes["gain"].semilogx(loop.frequencies[shown], 20 * np.log10(np.abs(loop.values[shown])), color=colour, lw=width)
    axes["phase"].semilogx(loop.frequencies[shown], phase[shown], color=colour, lw=width)
    return axes["nyquist"].plot(loop.values.real, loop.values.imag, color=colour, lw=width)[0]
