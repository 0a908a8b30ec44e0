"""What a test could not tell, and which test would."""

from gym_lyapunov.identification.choice import Identified
from gym_lyapunov.identification.model import WIDEST_FACTOR
from gym_lyapunov.identification.spec.document import rounded
from gym_lyapunov.identification.transfer_functions.model import TransferModel

_SETTLED = 4  # time constants
_SAMPLES_PER_LAG = 5


def advice(found: Identified) -> list[str]:
    """Write a sentence on each group of parameters that the logs could not tell.

    Args:
        found: The model.

    Returns:
        The sentences.
    """
    by_remedy: dict[str, list[str]] = {}
    for name, own in found.ranges.items():
        if not own.is_identifiable:
            by_remedy.setdefault(_remedy(found, name), []).append(name)
    lines = [f"The test was too poor to tell {', '.join(names)}{remedy}" for remedy, names in by_remedy.items()]
    if lines:
        lines.append(
            f"Until then those ranges are cut off at a factor of {WIDEST_FACTOR:g} or at your first guess, and may "
            "miss the truth."
        )
    for model in (each.model for each in found.estimates):
        if isinstance(model, TransferModel) and model.integrates:
            lines.append(
                f"{found.experiment.outputs[model.output].name} goes on moving while a step is held, so the logs "
                "cannot tell an integrator from a long lag. If it does level off in time, hold a step until it has."
            )
    return lines


def _remedy(found: Identified, name: str) -> str:
    """What follows the names in the sentence."""
    experiment = found.experiment
    own = found.ranges[name]
    model = found.estimates[0].model
    is_black_box = isinstance(model, TransferModel)
    lags = [each.value for key, each in found.ranges.items() if key.startswith("lag")] if is_black_box else []
    slowest = max(lags, default=0.0)
    if _SETTLED * slowest > experiment.longest / 2 and not own.is_a_delay and not name.startswith("lag2"):
        duration = rounded(_SETTLED * slowest, 2)
        return f". Start from rest, and hold each step until the output has settled: for {duration:g} s or more."
    if is_black_box and name.startswith("lag") and own.value < _SAMPLES_PER_LAG * experiment.log_dt:
        return f". Log more often: every {rounded(own.value / _SAMPLES_PER_LAG, 2):g} s or less."
    if own.is_confounded and not is_black_box:
        return " apart. Measure one of them and leave it out of --free, or log a further state."
    if is_black_box and name.startswith("gain") and len(experiment.inputs) > 1:
        return ". Step one input at a time, and by more."
    if own.is_a_delay or is_black_box:
        return ". Step the input up and down several times, sharply and by more."
    return ". Move the input over more of its range, both in long steps and in short ones."
