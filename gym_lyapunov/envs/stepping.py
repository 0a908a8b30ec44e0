"""An env's step as machine code on a batch's own arrays, and its results as Gymnasium wants them."""

import math
from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import Any, TypeGuard

import numpy as np

from gym_lyapunov.envs.model import EnvModel
from gym_lyapunov.errors import finite_array
from gym_lyapunov.symbolic import Traced, Value, Vector, trace
from gym_lyapunov.symbolic.native.plan import Roles

_FLAGS = ("terminated", "limit_violation", "lyapunov_falls", "upright")  # the results that are truth values
_NO_SCORE = 2.0  # above every satisfaction


@lru_cache(maxsize=4)  # scoring makes many batches of one model
def _step_with_info(model: EnvModel) -> Traced:
    """`model.advance`, with the entries of `info` that training in a kernel has no use for."""

    def step(memory: Vector, action: Vector) -> Mapping[str, Value]:
        result = model.advance.named(memory, action)
        result["state"] = result["memory"][: model.plant.n_states]
        if model.case_set is None:
            return result
        return {**result, "cost": result["limit_violation"], "score": _score(model, result)}

    return trace(step, model.layout.size, model.n_actions)


def _score(model: EnvModel, result: dict[str, Vector]) -> Value:
    """An ended episode's worst satisfaction, and 0 past a limit. NaN before its end, or if no objective counts."""
    episode = model.layout.split(result["memory"])
    satisfactions = model.card.satisfaction(result["measures"])
    if len(episode.judged):
        satisfactions = np.where(episode.judged, satisfactions, _NO_SCORE)
    worst = np.where(result["limit_violation"], 0.0, reduce(np.minimum, satisfactions))
    ended = np.logical_or(result["terminated"], episode.step[0] >= model.card.steps)
    return np.where(np.logical_and(ended, worst < _NO_SCORE), worst, np.nan)


class Stepper:
    """Steps all lanes of a batch in one call of machine code. Everything that does not change is looked up once.

    Args:
        model: The env.
        memory: The batch's, which is updated in place, as are the next two.
        obs: The batch's observations.
        elapsed: The batch's counts of steps.
    """

    def __init__(self, model: EnvModel, memory: np.ndarray, obs: np.ndarray, elapsed: np.ndarray) -> None:
        lanes, n_memory = memory.shape
        function = _step_with_info(model)
        self._actions = np.zeros((lanes, model.n_actions))
        self._results = np.zeros((lanes, function.n_out - n_memory))
        kernel = function.scalar_kernel(Roles(carried=n_memory, fed=model.n_actions))
        self._run = kernel.bound(memory[..., None], self._actions[:, None, :, None], self._results[:, None, :, None])
        places = {name: _shifted(place, -n_memory) for name, place in function.layout.items() if name != "memory"}
        self._new_obs = self._results[:, places.pop("obs")]
        self._obs = obs
        self._elapsed = elapsed
        self._vector_valued = model.vector_valued
        self._has_scores = "score" in places
        singles = [(name, place) for name, place in places.items() if isinstance(place, int)]
        self._flags = [(name, place) for name, place in singles if name in _FLAGS]
        self._numbers = [(name, place) for name, place in singles if name not in _FLAGS]
        self._vectors = [(name, place) for name, place in places.items() if isinstance(place, slice)]
        self._first_action = self._actions[0]
        self._first_results = self._results[0]
        self._first_obs = obs[0]
        self._first_elapsed = elapsed.data  # a memoryview's entry costs a tenth of an array's

    def accept(self, name: str, actions: object) -> None:
        """Check the actions for the next `step`, and keep them.

        Args:
            name: What an error calls them.
            actions: Of shape (lanes, n_actions).

        Raises:
            InputError: If they are misshapen or not finite.
        """
        own = self._actions
        if _is_like(actions, own):
            own[:] = actions
            if math.isfinite(np.vdot(own, own)):
                return
        own[:] = finite_array(name, actions, own.shape)

    def step(self, blank: np.ndarray | None = None) -> dict[str, np.ndarray]:
        """Advance every lane by one env step, with the accepted actions.

        Args:
            blank: The indices of any lanes whose results are to be zeros.

        Returns:
            `reward`, `terminated` and the entries of `info`, each with a first axis for the lanes. A `score` is
            there if any episode has ended with one, and is NaN for the others.
        """
        self._run()
        self._obs[:] = self._new_obs
        self._elapsed += 1
        if blank is not None:
            self._results[blank] = 0.0
        columns = self._results.T.copy()
        result = {name: columns[place] for name, place in self._numbers}
        for name, place in self._flags:
            result[name] = columns[place].astype(bool)
        for name, span in self._vectors:
            result[name] = columns[span].T
        if self._vector_valued:
            result["reward"] = result["reward"].astype(np.float32, order="C")
        if self._has_scores:
            if blank is not None:
                result["score"][blank] = np.nan
            if math.isnan(np.fmin.reduce(result["score"])):
                del result["score"]
        return result

    def step_alone(self, action: object) -> tuple[np.ndarray, int, dict[str, Any]]:
        """Check an action, and advance the only lane by one env step.

        Args:
            action: Of shape (n_actions,).

        Returns:
            The observation; the number of steps in the episode so far; and the results of `step` without their first
            axis, with single values as Python numbers.

        Raises:
            InputError: If the action is misshapen or not finite.
        """
        own = self._first_action
        if _is_like(action, own) and math.isfinite(sum(action.tolist())):
            own[:] = action
        else:
            own[:] = finite_array("the action", action, own.shape)
        self._run()
        self._obs[:] = self._new_obs
        self._first_elapsed[0] += 1
        row = self._first_results.copy()
        values = row.tolist()
        result = {}
        for name, place in self._numbers:
            result[name] = values[place]
        for name, place in self._flags:
            result[name] = values[place] != 0
        for name, span in self._vectors:
            result[name] = row[span]
        if self._vector_valued:
            result["reward"] = result["reward"].astype(np.float32)
        if self._has_scores and math.isnan(result["score"]):
            del result["score"]
        return self._first_obs.copy(), self._first_elapsed[0], result


def _is_like(given: object, own: np.ndarray) -> TypeGuard[np.ndarray]:
    """Whether it is an array of floats of the right shape, which needs no conversion."""
    return type(given) is np.ndarray and given.shape == own.shape and given.dtype.kind == "f"


def _shifted(place: int | slice, by: int) -> int | slice:
    return place + by if isinstance(place, int) else slice(place.start + by, place.stop + by)
