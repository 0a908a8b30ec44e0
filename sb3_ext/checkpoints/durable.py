"""Saving, loading and interruption that never lose work. All our algorithms share this."""

import io
import json
import pickle
import random
import sys
import time
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback

from gym_lyapunov.errors import InputError, NonFiniteError, require_known
from gym_lyapunov.files import PathLike, atomic
from gym_lyapunov.versions import versions
from sb3_ext.checkpoints import provenance, snapshot
from sb3_ext.checkpoints.normaliser import RETURNS, NormaliserRecord, install_normaliser, normaliser_record
from sb3_ext.checkpoints.provenance import Provenance
from sb3_ext.checkpoints.signals import held_signals
from sb3_ext.settings import parameters_of, typed

FORMAT = 1  # of a saved model; a newer one is refused
ModelFile = PathLike | io.BufferedIOBase
_LOADER_KEYWORDS = ("device", "custom_objects", "print_system_info", "force_reset")


def zip_path(path: PathLike) -> Path:
    """Give a model's path its suffix.

    Args:
        path: The path, with or without `.zip`.

    Returns:
        The path with `.zip` at its end, even where the name already has a dot.
    """
    return Path(path) if str(path).endswith(".zip") else Path(f"{path}.zip")


def keywords_of(algorithm: type) -> list[str]:
    """List the keywords of an algorithm's constructor.

    Args:
        algorithm: The class.

    Returns:
        Their names, with those that it passes on to its parents.
    """
    return list(parameters_of(algorithm))


def require_whole(path: PathLike) -> None:
    """Refuse a model file that is cut short or damaged, before SB3 fails on it somewhere inside.

    Args:
        path: The zip file.

    Raises:
        InputError: If it cannot be read, or a part is damaged or missing.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            damaged = archive.testzip()
            missing = {"data", "policy.pth"} - set(archive.namelist())
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable SB3 model: {error}") from None
    if damaged or missing:
        raise InputError(
            f"{path} is not a readable SB3 model: its part {damaged or min(missing)} is damaged or missing"
        )


def saved_settings(path: PathLike) -> dict[str, dict[str, object]]:
    """Read a model's saved attributes without running any code in its file.

    Args:
        path: The zip file.

    Returns:
        The attributes by name, as JSON. Pickled ones stay encoded.

    Raises:
        InputError: If the file is damaged.
    """
    require_whole(path)
    with zipfile.ZipFile(path) as archive:
        return dict(json.loads(archive.read("data")))


def save_atomically(model: BaseAlgorithm, path: ModelFile, *exclude_include: Iterable[str] | None) -> None:
    """Save as SB3 does, but replace an earlier file only once the new one is complete.

    Args:
        model: Any SB3 model.
        path: The path, to which `.zip` is added if it is missing, or an open binary file.
        *exclude_include: The `exclude` and `include` of SB3's `save`.

    Raises:
        NonFiniteError: If a weight is not finite. Nothing is written then.
    """
    if not all(th.isfinite(tensor).all() for tensor in model.policy.state_dict().values()):
        raise NonFiniteError("the model has weights that are not finite, so it was not saved")
    if isinstance(path, io.IOBase):
        return BaseAlgorithm.save(model, path, *exclude_include)
    with held_signals(), atomic(zip_path(path)) as file:  # zipfile turns an interrupt into an error of its own
        BaseAlgorithm.save(model, file, *exclude_include)  # type: ignore[arg-type]


def save(model: BaseAlgorithm, path: PathLike) -> None:
    """Save any SB3 model atomically.

    Args:
        model: The model. One of this package's also saves what a resume needs.
        path: The path, to which `.zip` is added if it is missing.
    """
    if isinstance(model, Durable):
        model.save(zip_path(path))
    else:
        save_atomically(model, path)


class Durable(BaseAlgorithm):
    """An SB3 algorithm with atomic saves, a checkpoint on SIGINT and SIGTERM, and an exact resume.

    A saved model holds the state of the random generators, the envs and the normaliser. After `load`, a call of
    `learn(..., reset_num_timesteps=False)` or `resume()` continues as the unbroken run would have.

    Attributes:
        own_setting: A saved attribute by which a file of this algorithm is recognised, since files do not name theirs.
        backend: "auto", "torch" or "compiled".
        checkpoint_path: Where a signal saves the model. True picks a name, and False saves nothing.
        provenance: The env, seed and package versions of training.
        normaliser: The statistics of the VecNormalize of training, if there was one.
        resume_state: The pickled state of the saved run, from `load` until the next `learn`.
        backend_in_use: "torch" or "compiled", once `learn` has chosen between them.
    """

    # The attributes that are captured together with the envs' state, and restored with it.
    _resumed: ClassVar[tuple[str, ...]] = (
        "num_timesteps",
        "_last_obs",
        "_last_episode_starts",
        "_last_original_obs",
        "ep_info_buffer",
        "ep_success_buffer",
    )

    own_setting: ClassVar[str] = "policy_class"
    backend: str = "auto"
    checkpoint_path: PathLike | bool = True
    provenance: Provenance | None = None
    normaliser: NormaliserRecord | None = None
    resume_state: bytes | None = None
    _safe_point: bytes | None = None  # during a rollout: the state at its start, which fits the current weights
    _updating = False  # whether the weights and the envs are out of step, so that a checkpoint would be inconsistent
    _signal: int | None = None  # one that has come during `learn`, and is held back
    _reported: str | None = None  # the last logged reason for not compiling
    _picks_its_device = False  # for device="auto", under which it starts on the CPU
    backend_in_use: str | None = None

    def _excluded_save_params(self) -> list[str]:
        transient = [
            "_safe_point",
            "_updating",
            "_signal",
            "_reported",
            "_picks_its_device",
            "backend_in_use",
            "checkpoint_path",
        ]
        return [*super()._excluded_save_params(), *transient]

    def save(self, path: ModelFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Write the model and all that a resume needs. An earlier file stays whole until the new one is.

        Args:
            path: The path, to which `.zip` is added if it is missing, or an open binary file.
            exclude: The names of further attributes to leave out.
            include: The names of attributes to save that are normally left out.

        Raises:
            NonFiniteError: If a weight is not finite.
        """
        loaded = self.resume_state
        self.model_format = FORMAT
        if loaded is None:
            if self._vec_normalize_env is not None:
                self.normaliser = normaliser_record(self._vec_normalize_env)
            if self.env is not None and self.provenance is None:
                self._record_provenance()
            if self.env is not None and self._last_obs is not None:
                self.resume_state = self._safe_point or self._capture()
        try:
            save_atomically(self, path, exclude, include)
        finally:
            self.resume_state = loaded

    @classmethod
    def load(cls, path: ModelFile, env: GymEnv | None = None, device: th.device | str = "auto", **kwargs: Any) -> Self:  # type: ignore[override]
        """Load a model of this algorithm.

        Args:
            path: The zip file, or an open binary file. It can run code, so trust it first.
            env: The env for further training. If it differs from that of training, there is a warning.
            device: The torch device. "auto" chooses as the constructor does.
            **kwargs: The keywords of SB3's `load`, and settings that replace the saved ones. A `seed` drops the saved
                generators and episodes.

        Returns:
            The model.

        Raises:
            InputError: If a keyword is unknown, or the file is damaged, of another algorithm or of a newer format.
        """
        require_known("keyword", kwargs, [*_LOADER_KEYWORDS, *keywords_of(cls)])
        if not isinstance(path, io.IOBase) and zip_path(path).is_file():
            path = zip_path(path)
            if cls.own_setting not in saved_settings(path):
                raise InputError(f"{path} is no model of {cls.__name__}. load_model opens one of any algorithm.")
        model = super().load(
            path,  # type: ignore[arg-type]
            env,
            "cpu" if device == "auto" else device,
            _picks_its_device=device == "auto",
            **{**kwargs, **typed({key: kwargs[key] for key in kwargs.keys() - _LOADER_KEYWORDS}, cls)},
        )
        if getattr(model, "model_format", FORMAT) > FORMAT:
            raise InputError(f"{path}: the model is newer than this release reads. Upgrade gym-lyapunov.")
        if model.env is not None:
            model._adopt_env(check=True)
        if kwargs.get("seed") is not None:  # a new seed asks for new randomness, not for the saved generators
            model.resume_state = None
        return model

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """Set the env as SB3 does, and give a fresh VecNormalize around it the model's statistics."""
        if self._vec_normalize_env is not None and self.resume_state is None:
            self.normaliser = normaliser_record(self._vec_normalize_env)
        super().set_env(env, force_reset)
        self._safe_point = None
        self._adopt_env(check=self.resume_state is not None)

    def _adopt_env(self, check: bool) -> None:
        """Give a fresh VecNormalize the model's statistics. With `check`, warn if the env is not that of training."""
        assert self.env is not None
        if check and self.provenance:
            change = provenance.difference(self.provenance["env"], provenance.describe(self.env))
            if change:
                warnings.warn(change, stacklevel=3)
        env = self._vec_normalize_env
        if self.normaliser is not None and env is not None and env.ret_rms.count < 1:
            install_normaliser(env, self.normaliser)

    def resume(self, callback: MaybeCallback = None, **kwargs: Any) -> Self:
        """Finish the `learn` call during which this model was saved.

        Args:
            callback: A callback or a list of them. Callbacks are not saved, so they start afresh.
            **kwargs: They go to `learn`.

        Returns:
            The model itself.
        """
        remaining = max(self._total_timesteps - self.num_timesteps, 0)
        return self.learn(remaining, callback, reset_num_timesteps=False, **kwargs)

    def _record_provenance(self) -> None:
        assert self.env is not None
        self.provenance = Provenance(
            algorithm=type(self).__name__,
            seed=self.seed,
            versions=versions(),
            env=provenance.describe(self.env),
            structure=snapshot.structure(self.env),
            altered_by=provenance.altering_layers(self.env),
        )

    def _setup_learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        reset_num_timesteps: bool = True,
        tb_log_name: str = "run",
        progress_bar: bool = False,
    ) -> tuple[int, BaseCallback]:
        if self.env is None:
            raise InputError("this model has no env. Pass one to load(), or call set_env().")
        normalises = self._vec_normalize_env is not None and self._vec_normalize_env.norm_obs
        if self.normaliser and set(self.normaliser["statistics"]) != {RETURNS} and not normalises:
            raise InputError("this model learned from normalised observations. Wrap the env in VecNormalize.")
        earlier = self.provenance
        state = self.resume_state
        steps = self.num_timesteps
        self._record_provenance()
        self.resume_state = self._safe_point = None
        if state is not None and earlier is not None and not reset_num_timesteps:
            self._restore(pickle.loads(state), earlier)
            total_timesteps += steps - self.num_timesteps  # a save in mid-rollout goes back to that rollout's start
        return super()._setup_learn(int(total_timesteps), callback, reset_num_timesteps, tb_log_name, progress_bar)

    def _capture(self) -> bytes:
        """Pickle the state of the run. For envs whose state is out of reach, the reason is stored in its place."""
        assert self.env is not None
        try:
            envs: object = snapshot.capture(self.env)
        except snapshot.OpaqueError as error:
            envs = str(error)
        generators = random.getstate(), np.random.get_state(), th.get_rng_state().numpy()
        cuda = th.cuda.get_rng_state(self.device).numpy() if self.device.type == "cuda" else None
        attributes = {name: getattr(self, name) for name in self._resumed}
        return pickle.dumps({"envs": envs, "generators": generators, "cuda": cuda, "attributes": attributes})

    def _restore(self, state: dict[str, Any], earlier: Provenance) -> None:
        """Go back to a captured state. If the envs' state does not fit, warn and start new episodes."""
        assert self.env is not None
        assert self.provenance is not None
        obstacle = state["envs"] if isinstance(state["envs"], str) else None
        obstacle = obstacle or provenance.difference(earlier["env"], self.provenance["env"])
        if earlier["structure"] != self.provenance["structure"]:
            obstacle = obstacle or f"the env was {earlier['structure']}, and is now {self.provenance['structure']}"
        vars(self).update(state["attributes"])
        if obstacle:
            warnings.warn(f"training goes on with new episodes, so the resume is not exact: {obstacle}", stacklevel=4)
            self._last_obs = None
        else:
            self.env.reset()
            snapshot.restore(self.env, state["envs"])
        python, numpy, torch = state["generators"]
        random.setstate(python)
        np.random.set_state(numpy)
        th.set_rng_state(th.from_numpy(torch))
        if state["cuda"] is not None and self.device.type == "cuda":
            th.cuda.set_rng_state(th.from_numpy(state["cuda"]), self.device)

    @contextmanager
    def _checkpoint_on_signals(self) -> Iterator[None]:
        """Hold SIGINT and SIGTERM back until the loop sees `_signal` and ends; then save, and pass the signal on."""
        self._signal = None
        self._updating = False
        with held_signals(partial(setattr, self, "_signal")):
            try:
                yield
            finally:
                stopped = self._signal is not None
                self._signal = None
                if stopped and not self._updating and self.checkpoint_path is not False:
                    path = zip_path(self._checkpoint_file())
                    self.save(path)
                    print(f"Stopped at step {self.num_timesteps:,}. The checkpoint is {path}", file=sys.stderr)

    def _checkpoint_file(self) -> PathLike:
        if not isinstance(self.checkpoint_path, bool):
            return self.checkpoint_path
        folder = self.logger.get_dir() if self.tensorboard_log else None
        return Path(folder or ".", f"{type(self).__name__}_{time.strftime('%Y%m%d_%H%M%S')}_{self.num_timesteps}_steps")
