"""Importing a network that was trained elsewhere: an ONNX MLP from the measurements to the inputs."""

from pathlib import Path

import numpy as np

from gym_lyapunov.controllers.base import Controller
from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.controllers.network import Layer, Network
from gym_lyapunov.controllers.storage import load_controller
from gym_lyapunov.controllers.wiring import Features
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import PathLike


def read_controller(path: PathLike, frame: ControllerInterface) -> Controller:
    """Read a controller from its JSON file, or from an ONNX network that works in the plant's units.

    Args:
        path: The file. It is read as ONNX if its name ends in `.onnx`.
        frame: The interface that ties an ONNX network to its plant. A JSON file has its own.

    Returns:
        The controller.

    Raises:
        InputError: If the file holds no controller, or a network that is no MLP or does not fit `frame`.
    """
    if Path(path).suffix.lower() != ".onnx":
        return load_controller(path)
    from gym_lyapunov.controllers.onnx_layers import read_mlp  # onnx is slow to load

    with located(path):
        layers, squashed = read_mlp(Path(path), (len(frame.measured), len(frame.rest_reading)), frame.rest_reading)
        network = _as_network(layers, frame)
        if squashed:
            _require_limits(frame, *squashed)
        return network


def ports_of(network: Controller) -> str:
    """Describe how an imported network's entries were assigned, since an ONNX file does not name them.

    Args:
        network: A `Network` that `read_controller` made from an ONNX file.

    Returns:
        Text such as "(angle, rate) -> (force)".
    """
    assert isinstance(network, Network)
    reads_targets = network.layers[0].weight[:, len(network.measured) :].any()
    reads = [*network.measured, *(f"the target of {name}" for name in network.targets if reads_targets)]
    return f"({', '.join(reads)}) -> ({', '.join(network.inputs)})"


def _require_limits(frame: ControllerInterface, low: float, high: float) -> None:
    """Refuse outputs that are squashed into other limits than the inputs'.

    An actor's squashed output is an action, which its library rescales outside the exported model.
    """
    if (frame.input_limits != [[low], [high]]).any():
        factor = np.ptp(frame.input_limits, axis=0) / (high - low)
        shift = frame.input_limits[0] - factor * low
        raise InputError(
            f"its outputs are squashed into [{low:g}, {high:g}], as an actor's are, but they would be read in the "
            f"plant's units. To scale them to the input limits, end the model by multiplying by {factor.tolist()} and "
            f"adding {shift.tolist()}, or give the SB3 model's zip. If they are in the plant's units, multiply by 1."
        )


def _as_network(layers: list[Layer], frame: ControllerInterface) -> Network:
    """The layers as a controller with clipped outputs. They may read the set-points after the measurements."""
    first = layers[0]
    last = layers[-1]
    size = len(frame.rest_reading)
    if first.weight.shape[1] not in (len(frame.measured), size) or len(last.bias) != len(frame.inputs):
        raise InputError(
            f"it maps {first.weight.shape[1]} values to {len(last.bias)}, but the spec measures "
            f"{', '.join(frame.measured)} and has the inputs {', '.join(frame.inputs)}"
        )
    n_unread = size - first.weight.shape[1]  # the set-points, if it does not read them
    layers[0] = first.model_copy(update={"weight": np.pad(first.weight, [(0, 0), (0, n_unread)])})
    # A `Network` gives an action in [-1, 1], which spans the input limits.
    middle = frame.input_limits.mean(axis=0)
    half = np.ptp(frame.input_limits, axis=0) / 2
    layers[-1] = Layer(weight=layers[-1].weight / half[:, None], bias=(last.bias - middle) / half)
    features = Features.raw(size).model_copy(update={"sees": "sensors" if frame.feedforward else None})
    return Network.model_validate({**frame, "features": features, "layers": layers})
