"""The result of a proof, and its file."""

from collections.abc import Sequence
from typing import Literal, Self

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
from gym_lyapunov.verify.proved_sets import Cells, Ellipsoid, Region

FORMAT = 4
_FIRST_WITH_RANGES = 3  # the format from which proofs cover the ranges and the scenarios
Outcome = Literal["proved", "refuted", "undecided"]
_LEAST_STATED_FRACTION = 0.01  # a label leaves out a smaller proved fraction
BOUNDS_FOLLOW = " The objectives are at most: "  # introduces the bounds in a summary
_SAME = 1e-9  # equilibria are solved anew for each task, and may differ by rounding


class Certificate(Strict):
    """What was proved about one plant under one controller.

    Whatever the outcome, from every start that `contains` accepts the loop is proved to keep the limits and to end
    within its bands: in the spec's own cases, or else at the nominal parameters. A proof with a `horizon` ends there.

    Attributes:
        outcome: "proved", "refuted" or "undecided", for all of the spec's cases together.
        summary: The outcome in full sentences, with the bounds or with what to try.
        share: The fraction of the cases that is proved, from 0 to 1.
        counterexample: For "refuted", the initial state of the case that fails in simulation.
        failing_case: For "refuted", all the values of that case, by name.
        assumptions: What the proof assumes, in plain words.
        states: The names of the plant's states, in the order of all arrays here.
        target: The state at the nominal operating point.
        distance: For "proved", the largest final error of each state.
        last_errors: For "proved", the range [low, high] of each signal's final error.
        bounds: For "proved", the upper bound on the measure of each objective that has a finite one.
        plant_digest: Identifies the plant.
        controller_digest: Identifies the controller.
        seconds: The wall-clock time that the proof took.
        start_set: The spec's boxes of starts, of shape (boxes, 2, states).
        bands: The settle bands within which the loop had to end.
        ranges: The ranges of the uncertain parameters. None in the files of earlier formats, whose proofs are nominal.
        conditions: A digest of the scenarios and the sensors' resolutions, if there are any.
        horizon: For a proof that ends at the horizon, that time in seconds.
        objectives: A digest of the objectives that the bounds are about.
        nominal: For "undecided", True if all cases are proved at the nominal parameters.
        noise_left_out: True if the spec has sensor noise, which no proof covers.
        left_out: What else of the spec is not covered, in words: inputs' levels, and scenarios that never rest.
        integrator: How the proof computed a sample. None stands for a single RK4 step, whether accurate or not.
        sensing: A digest of the outputs and the sensors' delays, if there are any.
        core: The starts that lie in the terminal set.
        boxes: The proved parts of the start set, of shape (boxes, 2, states).
        cells: The proved cells of the region of attraction, if a region was grown.

    Example:
        >>> from gym_lyapunov import LQR, certify, load_task
        >>> task = load_task("cartpole")
        >>> controller = LQR.design(task.plant, Q=[100, 1], R=1e-3)
        >>> certificate = certify(task, controller, budget=1, region=False)
        >>> certificate.proved, certificate.matches(task, controller)
        (True, True)
        >>> certificate.contains([[0.0, 0.0], [100.0, 0.0]]).tolist()
        [True, False]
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
    left_out: tuple[str, ...] | None = None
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
        """Whether the claim is proved in all of the spec's cases."""
        return self.outcome == "proved"

    @property
    def covers_ranges(self) -> bool:
        """Whether the claim is proved for every value of the uncertain parameters."""
        return self.proved and self.ranges is not None

    @property
    def without(self) -> str:
        """All of the spec that the proof leaves out, such as "noise and the levels of heater". It may be empty."""
        return listed([*["noise"] * bool(self.noise_left_out), *(self.left_out or ())])

    @property
    def label(self) -> str:
        """The outcome with what it covers, in a few words."""
        if self.proved or self.nominal:
            qualifiers = {
                "at nominal parameters only": not self.covers_ranges,
                "to the horizon": self.horizon,
                f"without {self.without}": self.without,
            }
            return f"proved {', '.join(words for words, holds in qualifiers.items() if holds)}".strip()
        if self.outcome == "undecided" and self.share >= _LEAST_STATED_FRACTION:
            return f"undecided, {int(100 * self.share)}% proved"
        return self.outcome

    @property
    def volume(self) -> float | None:
        """The area or volume of the proved cells, for plants of up to three states."""
        return None if self.cells is None else self.cells.volume

    def with_region(self, region: Region) -> Self:
        """Add a region of attraction to the certificate.

        Args:
            region: The region, grown for the same task and controller.

        Returns:
            A copy with the region's cells, its note among the assumptions, and its time added.
        """
        assumptions = (*self.assumptions, *filter(None, [region.note]))
        seconds = self.seconds + region.seconds
        return self.model_copy(update={"cells": region.cells, "assumptions": assumptions, "seconds": round(seconds, 2)})

    def contains(self, x: ArrayLike) -> np.ndarray | bool:
        """Test whether starts lie in the proved region, which is the union of `core`, `cells` and `boxes`.

        Args:
            x: One state of the plant, or an array of shape (..., states).

        Returns:
            A bool for one state, and otherwise booleans of shape (...).

        Raises:
            InputError: If the last axis does not have one entry for each state.
        """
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
        """Test whether the certificate applies to a plant and a controller.

        Args:
            plant: The plant. With a task or a task's own plant, the certificate must also cover that spec.
            controller: The controller.

        Returns:
            True if `difference` finds none.
        """
        return self.difference(plant, controller) is None

    def difference(self, plant: Plant | Task | None, controller: Controller | None) -> str | None:
        """Say why the certificate does not apply to a plant and a controller.

        Args:
            plant: The plant or the task, as for `matches`. None skips its checks.
            controller: The controller. None skips its checks.

        Returns:
            What the certificate is about instead, such as "another plant" or "other starts". None if it applies.
        """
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
        return None if plant.proof_scope is None else self._other_scope(plant.proof_scope)

    def _other_scope(self, proof_scope: ProofScope) -> str | None:
        """How the scope differs, if at all. Only a "proved" outcome also covers narrower starts and wider bands."""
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
        """A digest of the fields, which shows an edit or damage. It is no signature, since anyone can compute it."""
        return digest(self.model_dump(mode="json", exclude_none=True))

    def save(self, path: PathLike) -> None:
        """Write the certificate as JSON.

        Args:
            path: The file. An existing one is replaced only if this package wrote it.

        Raises:
            InputError: If the path holds some other file.
        """
        require_replaceable(path)
        fields = self.model_dump(mode="json", exclude_none=True)
        write_json(
            path,
            {"format": FORMAT, "note": MARK, "checksum": self.checksum, "covers_ranges": self.covers_ranges, **fields},
        )


def listed(phrases: Sequence[str]) -> str:
    """Join phrases as a sentence does.

    Args:
        phrases: Any number of them.

    Returns:
        Text such as "a, b and c".
    """
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def _all_within(boxes: np.ndarray, others: np.ndarray, slack: np.ndarray | float = 0.0) -> bool:
    """Whether each of the boxes lies inside one of the others."""
    above = boxes[:, None, 0] >= others[:, 0] - slack
    below = boxes[:, None, 1] <= others[:, 1] + slack
    return bool((above & below).all(axis=2).any(axis=1).all())


def load_certificate(
    path: PathLike, plant: Plant | Task | None = None, controller: Controller | None = None
) -> Certificate:
    """Read a certificate, and check that it applies to a plant and a controller.

    Args:
        path: The JSON file.
        plant: The plant that it must be about, or None for any. A task, or a task's own plant, also brings its target,
            starts, ranges, scenarios, sensors and bands, which the certificate must cover.
        controller: The controller that it must be about, or None for any.

    Returns:
        The certificate. If the task's objectives are not the proof's, it has no `bounds`.

    Raises:
        InputError: If the file is damaged, or is about another plant, spec or controller.

    Example:
        >>> from gym_lyapunov import LQR, certify, load_certificate, load_task
        >>> task = load_task("cartpole")
        >>> controller = LQR.design(task.plant, Q=[100, 1], R=1e-3)
        >>> certify(task, controller, budget=1, region=False).save("proof.json")
        >>> load_certificate("proof.json", task, controller).label
        'proved'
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
    if version < _FIRST_WITH_RANGES:
        certificate = _said_to_be_nominal(certificate)
    plant = plant.plant if isinstance(plant, Task) else plant
    if plant is None or plant.proof_scope is None:
        return certificate
    return _as_far_as_it_holds(certificate, plant.proof_scope)


def _as_far_as_it_holds(certificate: Certificate, proof_scope: ProofScope) -> Certificate:
    """Restrict a certificate to a task that it matches, but which may have gained noise or other objectives."""
    if proof_scope.noisy:
        certificate = certificate.model_copy(update={"noise_left_out": True})
    if certificate.bounds and certificate.objectives != proof_scope.objectives:
        return certificate.model_copy(update={"bounds": None, "summary": certificate.summary.split(BOUNDS_FOLLOW)[0]})
    return certificate


def _said_to_be_nominal(certificate: Certificate) -> Certificate:
    """The migration from formats 1 and 2, whose proofs left out the ranges and the scenarios."""
    summary = certificate.summary.replace("Proved:", "Proved at nominal parameters:", 1)
    return certificate.model_copy(update={"summary": summary})
