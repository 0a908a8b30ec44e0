"""What every controller has, and the file that stores it."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, PrivateAttr, SerializeAsAny, model_validator

from gym_lyapunov.errors import InputError, finite_array, located, require_known
from gym_lyapunov.files import PathLike, digest, read_json, write_json
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.schema import Numbers, Positive, Strict
from gym_lyapunov.symbolic import HUGE, Vector

FORMAT = 2  # it adds optional fields to format 1
NO_MEMORY = np.zeros(0)


class Law(Protocol):
    """What a closed loop needs of its controller."""

    @property
    def rest_input(self) -> np.ndarray: ...

    @property
    def n_memory(self) -> int: ...

    def initial(self, x: Vector) -> Vector: ...

    def law(self, x: Vector, memory: Vector) -> tuple[Vector, Vector]: ...


class Controller(Strict):
    """A sampled control law in physical units. Call `reset()`, then `controller(x)` once per sample."""

    kind: str
    states: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: Positive
    input_limits: Numbers  # the rows (low, high)
    rest_state: Numbers
    rest_input: Numbers

    _memory: np.ndarray | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _validate(self) -> Self:
        n, m = len(self.states), len(self.inputs)
        self._require_shapes(input_limits=(2, m), rest_state=(n,), rest_input=(m,))
        if not (self.input_limits[0] < self.input_limits[1]).all():
            raise InputError("input_limits must be the rows (low, high)")
        self._check()
        return self

    def _require_shapes(self, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            finite_array(name, getattr(self, name), shape)

    @abstractmethod
    def _check(self) -> None:
        """Refuse fields that do not fit together."""

    @abstractmethod
    def _law(self, x: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """The input before its limits, and the next memory."""

    def _initial(self, x: Vector) -> Vector:
        return NO_MEMORY

    def initial(self, x: Vector) -> Vector:
        """The memory with which a run from x starts."""
        return self._initial(self.cap(x))

    def law(self, x: Vector, memory: Vector) -> tuple[Vector, Vector]:
        """The limited input and the next memory. Pure and traceable."""
        u, memory = self._law(self.cap(x), memory)
        return self.limit(u), memory

    def cap(self, x: Vector) -> Vector:
        """x within +-1e15, so that no finite state can overflow into NaN."""
        return np.clip(x, -HUGE, HUGE)

    def limit(self, u: Vector) -> Vector:
        return np.clip(u, *self.input_limits)

    @property
    def n_memory(self) -> int:
        return len(self.initial(self.rest_state))

    def reset(self) -> None:
        """Forget the past, before a new run."""
        self._memory = None

    def __call__(self, x: ArrayLike) -> np.ndarray:
        """The input for this sample, of shape (n_inputs,)."""
        state = finite_array("the state", x, (len(self.states),))
        u, self._memory = self.law(state, self.initial(state) if self._memory is None else self._memory)
        return np.array(u, dtype=np.float64)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Controller) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @property
    def digest(self) -> str:
        """Identifies the stored controller. Fields at their defaults do not count, so later releases can add some."""
        fields = self.model_dump(mode="json", exclude_defaults=True, context={"usual order": self.states})
        return digest([self.kind, fields])

    def require_fit(self, plant: Plant) -> None:
        """Refuse a plant that this controller was not made for."""
        mine, its = (self.states, self.inputs), (tuple(plant.states), tuple(plant.inputs))
        swapped = any(set(a) == set(b) and a != b for a, b in zip(mine, its, strict=True))
        if swapped or list(map(len, mine)) != list(map(len, its)):
            raise InputError(f"the controller maps {mine[0]} to {mine[1]}, but the plant has {its[0]} and {its[1]}")
        if not math.isclose(self.dt, plant.dt):
            raise InputError(f"the controller is sampled every {self.dt:g} s, but the plant every {plant.dt:g} s")

    def keeps_limits_of(self, plant: Plant) -> bool:
        """Whether every input that it can give is within the plant's limits."""
        (low, high), (least, most) = self.input_limits, plant.input_limits
        return bool((low >= least).all() and (high <= most).all())

    def require_one_law(self, plant: Plant) -> None:
        """Refuse a plant that would clip this controller's inputs. A score or proof would then be of another law."""
        self.require_fit(plant)
        if not self.keeps_limits_of(plant):
            raise InputError(
                f"the controller's input limits {self.input_limits.T.tolist()} exceed the plant's, "
                f"{plant.input_limits.T.tolist()}, so its exported code would not be the law that is judged here. "
                "Design it for these limits, or list it under baselines, which builds them in."
            )

    def save(self, path: PathLike) -> None:
        """Write the controller as JSON, atomically."""
        write_json(path, {"format": FORMAT, **self.model_dump(mode="json", exclude_none=True)})


def frame(plant: Plant, rest: Rest | None = None) -> dict[str, Any]:
    """The fields that tie a controller to a plant and a rest point, by default the origin."""
    x, u = rest or plant.rest()
    names = {"states": tuple(plant.states), "inputs": tuple(plant.inputs)}
    return {**names, "dt": plant.dt, "input_limits": plant.input_limits, "rest_state": x, "rest_input": u}


def _of_its_kind(data: Mapping[str, object]) -> Controller:
    kinds = {kind.model_fields["kind"].default: kind for kind in Controller.__subclasses__()}
    require_known("controller kind", [data.get("kind")], kinds)
    with located(""):
        return kinds[str(data["kind"])].model_validate(data)


def _as_part(data: object) -> object:
    return _of_its_kind(data) if isinstance(data, Mapping) else data


Part = Annotated[SerializeAsAny[Controller], BeforeValidator(_as_part)]
"""A controller inside another one."""


def initial_of(parts: Sequence[Controller], x: Vector) -> Vector:
    """The joined starting memory of several controllers."""
    return np.concatenate([NO_MEMORY, *(part.initial(x) for part in parts)])


def run_parts(parts: Sequence[Controller], x: Vector, memory: Vector) -> tuple[list[Vector], Vector]:
    """Each controller's input, and their joined next memory."""
    inputs, memories, start = [], [NO_MEMORY], 0
    for part in parts:
        end = start + part.n_memory
        u, following = part.law(x, memory[start:end])
        inputs.append(u)
        memories.append(following)
        start = end
    return inputs, np.concatenate(memories)


def load_controller(path: PathLike) -> Controller:
    """Read a controller file. It is plain JSON, and loading it runs no code."""
    data = read_json(path, "controller", FORMAT)
    with located(path):
        return _of_its_kind(data)
