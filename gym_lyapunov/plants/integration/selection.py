"""Choosing an integrator that is accurate, and a grid that is fine against the plant's motion between samples."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np

from gym_lyapunov.arrays import thinned
from gym_lyapunov.errors import InputError
from gym_lyapunov.plants.adapters.physics import Physics
from gym_lyapunov.plants.integration.integrators import RK4, Exact, Integrator, Rosenbrock
from gym_lyapunov.plants.integration.probes import Prober, Probes
from gym_lyapunov.plants.integration.reference import TIMES
from gym_lyapunov.plants.integration.sampling import AT_SAMPLES, Grid, SampledPlant, Sampling, growth_per_sample
from gym_lyapunov.symbolic import TINY

# Errors are fractions of each state's range of motion. The aim is 1e-4 over a whole run.
SAMPLE_ERROR = 1e-5  # in one sample
MODE_ERROR = 3e-5  # what one mode accumulates for as long as it rings
ROUGH_ERROR = 1e-4  # in one sample, where nothing affordable meets SAMPLE_ERROR, as at a kink
JUMP_ERROR = 1e-3  # in a sample with a switch, across which every fixed-step method is of first order
GRID_ERROR = 5e-4  # by how much a peak between the grid's points may be missed

MAX_SUBSTEPS = 256
MAX_INSTRUCTIONS = 30_000  # in one sample; beyond that a design takes many minutes
_FINENESS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, MAX_SUBSTEPS)
_STIFF = 10.0  # the rate times the sampling time from which an implicit method may be cheaper than RK4
_LONGEST_RUN = 20_000  # samples
_MOST_CASES = 16  # from which runs are probed
_MOST_PEAKS = 32  # that are added to the finest grid, at the very times at which they were found
_SLACK = 4  # a grid that was chosen on other probes is kept unless it misses by this many times GRID_ERROR
_LARGEST_GROWTH = 50.0  # in one sample, as an exponent; no controller can act on a mode that grows faster
_LEAST_MOTION = 1e-3  # of a state's size; the reference solver's own error would count against a smaller range


class PlantModel(Protocol):
    """What the selection needs of a `Plant`."""

    @property
    def physics(self) -> Physics:
        """The dynamics, to call and to trace."""

    @property
    def dt(self) -> float:
        """The sampling time in seconds."""

    @property
    def n_states(self) -> int:
        """The number of states."""

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""

    @property
    def state_limits(self) -> np.ndarray:
        """The limits of the states as the rows (low, high), of shape (2, n_states)."""

    @property
    def feeds_a_limited_output(self) -> np.ndarray:
        """Whether each state appears in the formula of an output that has limits, of shape (n_states,)."""

    @property
    def input_limits(self) -> np.ndarray:
        """The limits of the inputs as the rows (low, high), of shape (2, n_inputs)."""

    @property
    def fixed_integrator(self) -> Integrator | None:
        """The integrator that the user prescribed, or None."""


def can_be_refined(plant: PlantModel, integrator: Integrator) -> bool:
    """Test whether a finer integrator could take the place of one.

    Args:
        plant: The plant.
        integrator: The integrator in use.

    Returns:
        Whether it was chosen automatically, and is not exact already.
    """
    return plant.fixed_integrator is None and not isinstance(integrator, Exact)


class IntegratorSelection:
    """Chooses an integrator and a grid for a plant, by comparing them with the reference solver.

    Args:
        plant: The plant.
        names: The parameters that vary.
        cases: Rows of (initial state, those parameters).
        equilibrium_input: The input about which the plant is driven, of shape (n_inputs,).
        steps: The length of a run in samples, over which errors accumulate.
        points: Rows of (x, u, those parameters) to probe, in place of runs from the cases.
    """

    def __init__(
        self,
        plant: PlantModel,
        names: Sequence[str],
        cases: np.ndarray,
        equilibrium_input: np.ndarray,
        steps: int,
        points: np.ndarray | None = None,
    ) -> None:
        self._plant = plant
        self._names = names
        self._equilibrium_input = equilibrium_input
        self._points = points
        self._physics = plant.physics.traced(names)
        n = plant.n_states
        self._cases = thinned(cases, _MOST_CASES)
        self._states = cases[:, :n] if points is None else np.vstack([cases[:, :n], points[:, :n]])
        self._case_points = np.hstack([cases[:, :n], np.tile(equilibrium_input, (len(cases), 1)), cases[:, n:]])
        self._linear = plant.physics.is_linear(names)
        self._steps = steps

    @cached_property
    def integrator(self) -> Integrator:
        """The chosen method. It is one RK4 step if that is accurate, and otherwise the result of `finer_than`."""
        if self._follows_the_modes(RK4()) and self.is_accurate(RK4()):
            return RK4()
        return self.finer_than(RK4())

    def finer_than(self, current: Integrator) -> Integrator:
        """Choose an accurate integrator that does more work than a given one.

        Args:
            current: The integrator to improve on.

        Returns:
            The exact solution for a linear plant. Otherwise it is the cheapest method that meets `SAMPLE_ERROR` or,
            failing that, `ROUGH_ERROR`.

        Raises:
            InputError: If no affordable method is accurate, or a mode grows so fast that the state would overflow.
        """
        if self._linear:
            return self._exact()
        acceptable = None
        for candidate in self._candidates(self._cost(current)):
            if self._follows_the_modes(candidate):
                if self.is_accurate(candidate):
                    return candidate
                if acceptable is None and self.is_accurate(candidate, ROUGH_ERROR):
                    acceptable = candidate
        if acceptable is None:
            raise self._refusal("no affordable integrator is accurate")
        return acceptable

    def accepts(self, sampling: Sampling) -> bool:
        """Check an integrator and a grid that were chosen on other probes.

        Args:
            sampling: That integrator and grid.

        Returns:
            Whether they hold on these probes too, by looser tolerances than those of the first choice.
        """
        plant = self._plant
        probes = self.probes
        integrator = sampling.integrator
        if can_be_refined(plant, integrator) and not self.is_accurate(integrator, ROUGH_ERROR):
            return False
        if not len(probes.points):
            return True
        if np.isin(sampling.grid, TIMES).all():
            seen = self._seen_on(sampling.grid)
        else:
            sampled = SampledPlant(self._physics, plant.n_inputs, plant.dt, integrator, sampling.grid)
            seen = sampled.step(probes.points).reshape(len(probes.points), 3, -1)[:, 1:]
        return bool((self._missed(seen) <= _SLACK * GRID_ERROR).all())

    def is_accurate(self, integrator: Integrator, tolerance: float = SAMPLE_ERROR) -> bool:
        """Compare an integrator with the probes, at their ends and in the peaks between.

        Args:
            integrator: The method to check.
            tolerance: The error allowed in one sample, as a fraction of each state's range of motion. It is at least
                `JUMP_ERROR` for discontinuous dynamics.

        Returns:
            Whether it is within the tolerance on every probe. It is False if the reference solver stalled.
        """
        probes = self.probes
        plant = self._plant
        if probes.stalled or not len(probes.points):
            return not probes.stalled
        sampled = SampledPlant(self._physics, plant.n_inputs, plant.dt, integrator, self.grid)
        end, low, high = np.split(sampled.step(probes.points), 3, axis=1)
        on_grid = probes.paths[:, np.searchsorted(TIMES, self.grid).clip(max=len(TIMES) - 1)]
        if self._physics.tape.jumps:
            tolerance = max(tolerance, JUMP_ERROR)
        peak_error = np.maximum(np.abs(low - on_grid.min(axis=1)), np.abs(high - on_grid.max(axis=1)))
        ends_match = (np.abs(end - probes.paths[:, -1]) <= tolerance * self._scale).all()
        return bool(ends_match and (peak_error <= max(tolerance, GRID_ERROR) * self._scale_near_limits).all())

    @cached_property
    def grid(self) -> Grid:
        """The smallest of the even and graded grids that shows the peaks of every state on which a limit bears."""
        if np.isinf(self._plant.state_limits).all() and not self._plant.feeds_a_limited_output.any():
            return AT_SAMPLES
        if self.probes.stalled or not len(self.probes.points):
            return FINEST_GRID
        for grid in GRIDS:
            if (self._missed(self._seen_on(grid)) <= GRID_ERROR).all():
                return grid
        missed = self._missed(self._seen_on(FINEST_GRID)).ravel()
        worst = np.argsort(-missed, kind="stable")[: min(_MOST_PEAKS, (missed > GRID_ERROR).sum())]
        return tuple(np.union1d(FINEST_GRID, self.probes.peak_times.ravel()[worst]).tolist())

    def _seen_on(self, grid: Grid) -> np.ndarray:
        """The (lowest, highest) states of each probe on a grid, of shape (probes, 2, n_states)."""
        states = self.probes.paths[:, np.searchsorted(TIMES, grid)]
        return np.stack([states.min(axis=1), states.max(axis=1)], axis=1)

    def _missed(self, seen: np.ndarray) -> np.ndarray:
        """How far each probe's true extremes lie beyond its start and those `seen`, as fractions of the scale."""
        starts = self.probes.points[:, None, : self._plant.n_states]
        outward = np.array([[-1], [1]])
        beyond = outward * self.probes.extremes - np.maximum(outward * seen, outward * starts)
        return np.asarray(beyond / (self._scale_near_limits + TINY))

    @cached_property
    def probes(self) -> Probes:
        """The reference solutions from the given points, or else along short runs from the cases."""
        plant = self._plant
        prober = Prober(plant.physics, self._names, plant.dt, plant.state_limits, self._states)
        if self._points is not None:
            return prober.at(self._points)
        return prober.around(self._cases, plant.input_limits, self._equilibrium_input)

    @cached_property
    def _bounding_box(self) -> np.ndarray:
        """The rows (lowest, highest) of the states in the cases and the probes."""
        states = np.vstack([self._states, self.probes.points[:, : self._plant.n_states], *self.probes.extremes])
        return np.array([states.min(axis=0), states.max(axis=0)])

    @cached_property
    def _scale(self) -> np.ndarray:
        """Each state's range of motion."""
        return np.asarray(np.ptp(self._bounding_box, axis=0) + _LEAST_MOTION * np.abs(self._bounding_box).max(axis=0))

    @cached_property
    def _scale_near_limits(self) -> np.ndarray:
        """A peak matters only near a limit, so a state that stays far from its limits is held to that distance."""
        distance = np.abs(self._plant.state_limits - self._bounding_box).min(axis=0)
        return np.where(self._plant.feeds_a_limited_output, self._scale, np.maximum(self._scale, distance))

    def _jacobians(self, points: np.ndarray) -> np.ndarray:
        """The Jacobians by the state, times the sampling time. Those that are not finite are left out."""
        jacobians = self._physics.jacobian(points, columns=self._plant.n_states) * self._plant.dt
        return np.asarray(jacobians[np.isfinite(jacobians).all(axis=(1, 2))])

    @cached_property
    def _modes(self) -> np.ndarray:
        """The eigenvalues at the cases, under the equilibrium input, times the sampling time."""
        return np.unique(np.r_[0j, np.linalg.eigvals(self._jacobians(self._case_points)).ravel()])

    @np.errstate(all="ignore")
    def _follows_the_modes(self, integrator: Integrator) -> bool:
        """Whether each mode's error stays small. Probes see one sample, but a lightly damped mode adds up many."""
        growth = np.exp(self._modes)
        error = np.abs(growth_per_sample(integrator, self._modes) - growth) / np.maximum(np.abs(growth), 1)
        decay_per_sample = -np.expm1(-np.abs(self._modes.real)).clip(max=-TINY)
        samples = np.minimum(1 / decay_per_sample, self._steps)
        if self._linear:  # an unstable mode then grows for ever, and being exact costs nothing
            samples = np.where(self._modes.real >= 0, _LONGEST_RUN, 1 / (1 - np.abs(growth) + 1 / _LONGEST_RUN))
        return bool((error * samples <= MODE_ERROR).all())

    def _exact(self) -> Exact:
        if self._modes.real.max() > _LARGEST_GROWTH:
            raise self._refusal("the state would overflow within a few samples")
        # The largest eigenvalue of |A| is the least norm that any choice of units gives A.
        eigenvalues = np.linalg.eigvals(np.abs(self._jacobians(self._case_points)))
        return Exact(float(np.abs(eigenvalues).max(initial=0)))

    @cached_property
    def _fastest_mode(self) -> tuple[complex, str]:
        """The largest eigenvalue times the sampling time, and the state that participates most in its mode."""
        points = self._case_points if self._linear else np.vstack([self._case_points, self.probes.points])
        n = self._plant.n_states
        jacobians = np.concatenate([self._jacobians(points), np.zeros((1, n, n))])  # never empty
        fastest_point = np.abs(np.linalg.eigvals(jacobians)).max(axis=1).argmax()
        modes, shapes = np.linalg.eig(jacobians[fastest_point])
        index = np.abs(modes).argmax()
        participation = np.abs(shapes[:, index] * np.linalg.pinv(shapes)[index])
        return complex(modes[index]), self._plant.physics.states[participation.argmax()]

    def _candidates(self, least_cost: int) -> Iterator[Integrator]:
        """The affordable integrators above a cost, cheapest first."""
        candidates: list[Integrator] = [RK4(substeps) for substeps in _FINENESS]
        if (stiffness := abs(self._fastest_mode[0])) > _STIFF:
            candidates += [Rosenbrock.graded(fineness, stiffness) for fineness in _FINENESS]
        return (
            item for item in sorted(candidates, key=self._cost) if least_cost < self._cost(item) <= MAX_INSTRUCTIONS
        )

    def _cost(self, integrator: Integrator) -> int:
        """Estimate an integrator's number of instructions in one sample."""
        assert isinstance(integrator, RK4 | Rosenbrock)
        return integrator.substeps * self._cost_of_a_substep[type(integrator)]

    @cached_property
    def _cost_of_a_substep(self) -> dict[type, int]:
        return {
            type(item): len(SampledPlant(self._physics, self._plant.n_inputs, self._plant.dt, item).step.tape.code)
            for item in (RK4(), Rosenbrock((1.0,)))
        }

    def _refusal(self, cause: str) -> InputError:
        exponent, state = self._fastest_mode
        dt = self._plant.dt
        oscillation = f" +- {abs(exponent.imag) / dt:.4g}j" if exponent.imag else ""
        return InputError(
            f"{cause}. The fastest mode, mostly in {state}, is at {exponent.real / dt:.4g}{oscillation} rad/s, which "
            f"is {abs(exponent):.3g} / dt. Shorten dt, smooth any sharp switch, or take that mode out of the model."
        )


def _grids() -> list[Grid]:
    """List even grids, with the first interval halved up to 16 times for a mode that dies out early in the sample."""
    grids = {
        (*(0.5 ** np.arange(halvings, 0, -1) / points).tolist(), *(np.arange(1, points + 1) / points).tolist())
        for points in (1, 2, 4, 8, 16, 32, 64)
        for halvings in range(17)
    }
    return sorted(grids, key=lambda grid: (len(grid), -grid[0]))


GRIDS = _grids()
# For a mode that oscillates many times a sample. Uneven points meet it at all phases, where even ones might alias.
FINEST_GRID: Grid = tuple(np.union1d(np.random.default_rng(0).choice(TIMES, 128, replace=False), [1.0]).tolist())
