"""Checks on the keywords of the built-in envs."""

import inspect
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from pydantic import TypeAdapter

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Span

Starts = Mapping[str, float | str | Sequence[float | str]]
"""A number or a range for each named state."""


def build_plant(factory: Callable[..., Plant], keywords: Mapping[str, object], *others: Callable[..., object]) -> Plant:
    """The plant for the physical keywords. `others` take the env's remaining keywords, and feed the suggestion."""
    require_known("keyword", keywords, [name for f in (factory, *others) for name in _keyword_only(f)])
    return factory(**keywords)


def _keyword_only(function: Callable[..., object]) -> list[str]:
    return [name for name, p in inspect.signature(function).parameters.items() if p.kind is p.KEYWORD_ONLY]


def start_box(plant: Plant, default: Starts, start: Starts | None) -> np.ndarray:
    """One box of starts. Each entry is a number or a range; states named in neither mapping start at 0."""
    with located("start"):
        spans = TypeAdapter(dict[str, Span]).validate_python({**default, **_mapping(start)})
        require_known("state", spans, plant.states)
        box = np.array([spans.get(name, (0.0, 0.0)) for name in plant.states]).T
        if not plant.inside(box).all():
            raise InputError(f"{spans} exceeds the state limits. Move the start or widen the limits.")
    return box[None]


def _mapping(start: object) -> Mapping[str, object]:
    if start is not None and not isinstance(start, Mapping):
        raise InputError("give a number or a [low, high] range for each state, by name")
    return start or {}
