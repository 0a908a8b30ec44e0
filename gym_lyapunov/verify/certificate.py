"""The result of a proof, and its file."""

import base64
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import MARK, PathLike, read_json, require_replaceable, write_json
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Numbers, Strict

FORMAT = 1


class Ellipsoid(Strict):
    """The starts x with |matrix (x - centre) + offset| <= 1."""

    centre: Numbers
    matrix: Numbers
    offset: Numbers

    def contains(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.linalg.norm((x - self.centre) @ self.matrix.T + self.offset, axis=-1) <= 1)


class Cells(Strict):
    """A grid with the same number of cells along each axis. `bits` says which are proved, packed in base64."""

    edges: Numbers
    bits: str

    @classmethod
    def of(cls, edges: np.ndarray, proved: np.ndarray) -> Self:
        return cls(edges=edges, bits=base64.b64encode(np.packbits(proved).tobytes()).decode())

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if self.edges.ndim != 2 or (np.diff(self.edges) <= 0).any():
            raise InputError("edges must be one rising row for each state")
        _ = self.proved
        return self

    @cached_property
    def proved(self) -> np.ndarray:
        shape = (self.edges.shape[1] - 1,) * len(self.edges)
        return np.unpackbits(np.frombuffer(base64.b64decode(self.bits), np.uint8))[: np.prod(shape)].reshape(shape) != 0

    @property
    def volume(self) -> float:
        return float(self.proved.mean() * np.prod(self.edges[:, -1] - self.edges[:, 0]))

    def contains(self, x: np.ndarray) -> np.ndarray:
        places = tuple(np.searchsorted(row[1:-1], x[..., i], side="right") for i, row in enumerate(self.edges))
        return np.asarray(((x >= self.edges[:, 0]) & (x <= self.edges[:, -1])).all(axis=-1) & self.proved[places])


class Certificate(Strict):
    """What was proved about one plant under one controller.

    Whatever the outcome, every start that `contains` accepts is proved to stay within the limits and to converge
    to an equilibrium within `distance` of `target`.

    Attributes:
        outcome: For the spec's start set.
        share: How much of the start set is proved.
        counterexample: For "refuted", a start that fails in simulation.
    """

    outcome: Literal["proved", "refuted", "undecided"]
    summary: str
    share: float
    counterexample: Numbers | None = None
    assumptions: tuple[str, ...]
    states: tuple[str, ...]
    target: Numbers
    distance: Numbers | None = None
    plant_digest: str
    controller_digest: str
    seconds: float
    start_set: Numbers
    core: Ellipsoid | None = None
    boxes: Numbers | None = None
    cells: Cells | None = None

    @property
    def proved(self) -> bool:
        return self.outcome == "proved"

    @property
    def volume(self) -> float | None:
        """The area or volume of the proved cells, for plants of up to three states."""
        return None if self.cells is None else self.cells.volume

    def contains(self, x: Any) -> Any:
        """Whether a start, or each row of several, is in the proved region."""
        x = np.asarray(x, dtype=np.float64)
        if x.shape[-1:] != (len(self.states),):
            raise InputError(f"a state has the entries {self.states}, but got shape {x.shape}")
        inside = np.zeros(x.shape[:-1], dtype=bool)
        with np.errstate(all="ignore"):
            for part in filter(None, [self.core, self.cells]):
                inside |= part.contains(x)
        for low, high in () if self.boxes is None else self.boxes:
            inside |= ((x >= low) & (x <= high)).all(axis=-1)
        return inside if inside.ndim else bool(inside)

    def matches(self, plant: Plant, controller: Controller) -> bool:
        """Whether this certificate is about exactly this plant and this controller."""
        return (plant.digest, controller.digest) == (self.plant_digest, self.controller_digest)

    def save(self, path: PathLike) -> None:
        """Write the certificate as JSON. Only an earlier output of ours is replaced."""
        require_replaceable(path)
        write_json(path, {"format": FORMAT, "note": MARK, **self.model_dump(mode="json", exclude_none=True)})


def load_certificate(path: PathLike, plant: Plant | None = None, controller: Controller | None = None) -> Certificate:
    """Read a certificate. If a plant or a controller is given, a certificate about any other is refused."""
    data = read_json(path, "certificate", FORMAT)
    data.pop("note", None)
    with located(path):
        certificate = Certificate.model_validate(data)
        for what, given in (("plant", plant), ("controller", controller)):
            if given is not None and given.digest != getattr(certificate, f"{what}_digest"):
                raise InputError(f"this certificate is about another {what}. Run certify again.")
    return certificate
