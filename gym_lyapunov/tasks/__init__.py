"""A `Task` is a plant, its starts and its objectives. A spec is a task in a YAML file."""

from gym_lyapunov.tasks.loading import BUILT_IN, load_task
from gym_lyapunov.tasks.task import Task

__all__ = ["BUILT_IN", "Task", "load_task"]
