"""The papers' tasks, as their built-in specs state them. The papers' envs take their defaults from here."""

from pydantic import BaseModel

from gym_lyapunov.files import read_yaml
from gym_lyapunov.objectives import Objective
from gym_lyapunov.schema import Span
from gym_lyapunov.tasks.learner import Learner
from gym_lyapunov.tasks.loading import SPECS


class Outline(BaseModel):
    """The parts of a spec that need no plant, and so are quick to read.

    Attributes:
        start: The range of each named state at the start, in its own unit.
        horizon: The length of a run in seconds.
        objectives: The objectives, by name.
        learner: The settings for learning, which include the reward's.
    """

    start: dict[str, Span]
    horizon: float
    objectives: dict[str, Objective]
    learner: Learner


CARTPOLE = Outline.model_validate(read_yaml(SPECS / "cartpole.yaml"))
CRANE = Outline.model_validate(read_yaml(SPECS / "crane.yaml"))
