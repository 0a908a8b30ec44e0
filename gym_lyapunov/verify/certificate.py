"""The result of a proof, and its file."""

import base64
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import MARK, PathLike, digest, read_versioned, require_replaceable, write_json
from gym_lyapunov.plants import Plant, ProofScope
from gym_lyapunov.plants.integration.integrators import RK4
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.tasks import Task

FORMAT = 3
Outcome = Literal["proved", "refuted", "undecided"]
_WORTH_TELLING = 0.01
BOUNDS_FOLLOW = " The objectives are at most: "  # in a summary
_SAME = 1e-9  # equilibria are solved anew for each task, and may differ by rounding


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


class Region(NamedTuple):
    cells: Cells | None
    note: str  # for the assumptions
    seconds: float = 0.0


class Certificate(Strict):
    """What was proved about one plant under one controller.

    Whatever the outcome, from every start that `contains` accepts the loop is proved to keep the limits and to end
    within its bands: in the spec's own cases, or else at the nominal parameters. A proof with a `horizon` ends there.

    Attributes:
        outcome: For all of the spec's cases.
        share: How much of them is proved.
        counterexample, failing_case: For "refuted", the start and the whole case that fail in simulation.
        distance, last_errors: How far from its rest value each state can end, and the range of each signal's error.
        bounds: The highest measure of each objective that has a finite one.
        ranges: Of the uncertain parameters. None in the files of earlier formats, whose proofs are nominal.
        conditions: A digest of the scenarios and the sensors' resolutions, if there are any.
        horizon: For a proof that ends there, its seconds.
        objectives: A digest of those that the bounds are about.
        nominal: For "undecided", whether all cases are proved at the nominal parameters.
        core: The starts that lie in the terminal set.
        bands: The settle bands within which the loop had to rest.
        integrator: How the proof computed a sample. None stands for a single step, whether accurate or not.
        sensing: A digest of the outputs and the sensors' delays, if there are any.
    """

    outcome: Outcome
    summary: str
    share: float
    counterexample: Numbers | None = None
    failing_case: dict[str, float] | None = None
    assumptions: tuple[str, ...]
    states: tuple[str, ...]
    target: Numbers
    distance: Numbers | None = None
    last_errors: dict[str, list[float]] | None = None
    bounds: dict[str, float] | None = None
    plant_digest: str
    controller_digest: str
    seconds: float
    start_set: Numbers
    bands: dict[str, float] | None = None
    ranges: dict[str, tuple[float, float]] | None = None
    conditions: str | None = None
    horizon: float | None = None
    objectives: str | None = None
    nominal: bool | None = None
    noise_left_out: bool | None = None
    integrator: str | None = None
    sensing: str | None = None
    core: Ellipsoid | None = None
    boxes: Numbers | None = None
    cells: Cells | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        """Files of format 1 have no checksum, so what they say is checked against itself."""
        boxes = np.zeros((0, *self.start_set.shape[1:])) if self.boxes is None else self.boxes
        agrees = (
            self.summary.lower().startswith(self.outcome)
            and self.proved == (self.share == 1)
            and (self.outcome == "refuted") == (self.counterexample is not None)
            and self.start_set.shape[1:] == boxes.shape[1:] == (2, len(self.states))
            and _all_within(boxes, self.start_set)
            and (not self.proved or (self.distance is not None and np.array_equal(boxes, self.start_set)))
        )
        if not agrees:
            raise InputError("the certificate is damaged: its outcome and its sets disagree. Run certify again.")
        return self

    @property
    def proved(self) -> bool:
        return self.outcome == "proved"

    @property
    def covers_ranges(self) -> bool:
        """Whether the claim is proved for every value of the uncertain parameters."""
        return self.proved and self.ranges is not None

    @property
    def label(self) -> str:
        """The outcome with what it covers, in a few words."""
        if self.proved or self.nominal:
            qualifiers = {
                "at nominal parameters only": not self.covers_ranges,
                "to the horizon": self.horizon,
                "without noise": self.noise_left_out,
            }
            return " ".join(["proved", *(words for words, holds in qualifiers.items() if holds)])
        if self.outcome == "undecided" and self.share >= _WORTH_TELLING:
            return f"undecided, {int(100 * self.share)}% proved"
        return self.outcome

    @property
    def volume(self) -> float | None:
        """The area or volume of the proved cells, for plants of up to three states."""
        return None if self.cells is None else self.cells.volume

    def with_region(self, region: Region) -> Self:
        assumptions = (*self.assumptions, *filter(None, [region.note]))
        seconds = self.seconds + region.seconds
        return self.model_copy(update={"cells": region.cells, "assumptions": assumptions, "seconds": round(seconds, 2)})

    def contains(self, x: ArrayLike) -> np.ndarray | bool:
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

    def matches(self, plant: Plant | Task, controller: Controller) -> bool:
        """Whether this certificate is about this plant and controller and, for a task or its plant, that spec."""
        return self.difference(plant, controller) is None

    def difference(self, plant: Plant | Task | None, controller: Controller | None) -> str | None:
        """What the certificate is about instead, if it is not about these."""
        plant = plant.plant if isinstance(plant, Task) else plant
        if plant is not None and plant.digest != self.plant_digest:
            return "another plant"
        if controller is not None and controller.digest != self.controller_digest:
            return "another controller"
        if plant is None:
            return None
        if controller is not None and not controller.keeps_limits_of(plant):
            return "another controller: this one with narrower input limits"
        if self.integrator is None and plant.fixed_integrator is None and plant.integrator != RK4():
            return "another plant: one RK4 step a sample, which is not accurate for this one"
        return None if plant.proof_scope is None else self._other_duty(plant.proof_scope)

    def _other_duty(self, proof_scope: ProofScope) -> str | None:
        """A proof also serves for narrower starts and wider bands. Any other outcome is about its own alone."""
        if proof_scope.sensing != self.sensing:
            return "other outputs or sensor delays"
        slack = _SAME * np.abs(self.start_set).max(axis=(0, 1))
        if not np.allclose(proof_scope.target, self.target, _SAME, slack):
            return "another target"
        covered = _all_within(proof_scope.starts, self.start_set, slack)
        if not covered or not (self.proved or _all_within(self.start_set, proof_scope.starts, slack)):
            return "other starts"
        if self.ranges is not None and (other := self._other_cases(self.ranges, proof_scope)):
            return other
        if self.horizon is not None:
            return None if self.objectives == proof_scope.objectives else "other objectives or another horizon"
        if not self.proved:
            return None if self.bands in (None, proof_scope.bands) else "other settle bands"
        assert self.distance is not None
        reached = {**(self.bands or {}), **dict(zip(self.states, self.distance.tolist(), strict=True))}
        within_bands = all(reached.get(name, np.inf) <= band for name, band in proof_scope.bands.items())
        return None if within_bands else "other settle bands"

    def _other_cases(self, ranges: dict[str, tuple[float, float]], proof_scope: ProofScope) -> str | None:
        if self.conditions != proof_scope.conditions:
            return "other scenarios or sensor resolutions"
        narrower = all(
            name in ranges and ranges[name][0] <= low and high <= ranges[name][1]
            for name, (low, high) in proof_scope.ranges.items()
        )
        return None if ranges == proof_scope.ranges or (self.proved and narrower) else "other ranges of the parameters"

    @property
    def checksum(self) -> str:
        """Shows an edit or damage. It is no signature: whoever can write the file can compute it."""
        return digest(self.model_dump(mode="json", exclude_none=True))

    def save(self, path: PathLike) -> None:
        """Write the certificate as JSON. Only an earlier output of ours is replaced."""
        require_replaceable(path)
        fields = self.model_dump(mode="json", exclude_none=True)
        write_json(
            path,
            {"format": FORMAT, "note": MARK, "checksum": self.checksum, "covers_ranges": self.covers_ranges, **fields},
        )


def _all_within(boxes: np.ndarray, others: np.ndarray, slack: np.ndarray | float = 0.0) -> bool:
    """Whether each of the boxes lies inside one of the others."""
    above = boxes[:, None, 0] >= others[:, 0] - slack
    below = boxes[:, None, 1] <= others[:, 1] + slack
    return bool((above & below).all(axis=2).any(axis=1).all())


def load_certificate(
    path: PathLike, plant: Plant | Task | None = None, controller: Controller | None = None
) -> Certificate:
    """Read a certificate. One about any other plant or controller than those given is refused.

    A task, or a task's own plant, also brings its target, starts and bands, which the certificate must cover. If its
    objectives are not the proof's, the bounds are left out.
    """
    version, data = read_versioned(path, "certificate", FORMAT)
    for derived in ("note", "covers_ranges"):
        data.pop(derived, None)
    checksum = data.pop("checksum", None)
    with located(path):
        certificate = Certificate.model_validate(data)
        from_format_1 = version == 1 and certificate.integrator is None and certificate.ranges is None  # no checksum
        if not from_format_1 and checksum != certificate.checksum:
            raise InputError("the certificate is damaged: it is not as it was written. Run certify again.")
        if other := certificate.difference(plant, controller):
            raise InputError(f"this certificate is about {other}. Run certify again.")
    if version < FORMAT:
        certificate = _said_to_be_nominal(certificate)
    plant = plant.plant if isinstance(plant, Task) else plant
    return (
        certificate
        if plant is None or plant.proof_scope is None
        else _as_far_as_it_holds(certificate, plant.proof_scope)
    )


def _as_far_as_it_holds(certificate: Certificate, proof_scope: ProofScope) -> Certificate:
    """For a task that it matches, but which may have gained noise or other objectives."""
    if proof_scope.noisy:
        certificate = certificate.model_copy(update={"noise_left_out": True})
    if certificate.bounds and certificate.objectives != proof_scope.objectives:
        return certificate.model_copy(update={"bounds": None, "summary": certificate.summary.split(BOUNDS_FOLLOW)[0]})
    return certificate


def _said_to_be_nominal(certificate: Certificate) -> Certificate:
    """The migration from formats 1 and 2, whose proofs left out the ranges and the scenarios."""
    summary = certificate.summary.replace("Proved:", "Proved at nominal parameters:", 1)
    return certificate.model_copy(update={"summary": summary})
