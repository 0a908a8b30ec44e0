"""Finding the VecNormalize under which a model was trained."""

import pickle
import re
from pathlib import Path

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from gym_lyapunov.controllers.network import Normaliser
from gym_lyapunov.errors import InputError
from gym_lyapunov.files import PathLike
from sb3_ext.checkpoints.durable import Durable, zip_path
from sb3_ext.checkpoints.normaliser import WHOLE_OBSERVATION, NormaliserRecord, normaliser_record
from sb3_ext.convert.zoo_run import ZooRun

_REMEDY = "Pass it, or its .pkl file, as `normaliser` (--normaliser)"


def statistics_file(model_file: PathLike) -> Path:
    """Name the file in which the zoo launcher keeps a model's VecNormalize.

    Args:
        model_file: The model's path, with or without `.zip`.

    Returns:
        `NAME_vecnormalize.pkl`, beside the model. It need not exist.
    """
    return zip_path(model_file).with_name(f"{zip_path(model_file).stem}_vecnormalize.pkl")


def find_statistics(
    model: BaseAlgorithm, env: object, given: VecNormalize | PathLike | bool | None, file: Path | None
) -> NormaliserRecord | None:
    """Find the VecNormalize statistics of training, trying the most reliable source first.

    Args:
        model: The trained model.
        env: What the caller says that it was trained on. Only a VecEnv is looked at.
        given: The caller's VecNormalize or its file, False for none, or None to search.
        file: The model's file, if it came from one.

    Returns:
        The statistics, or None if there was no VecNormalize.

    Raises:
        InputError: If there was one, or may have been, and its statistics cannot be found.
    """
    # What the caller says.
    if given is False:
        return None
    if isinstance(given, VecNormalize):
        return normaliser_record(given)
    if given is True:
        raise InputError(f"normaliser=True does not say which VecNormalize. {_REMEDY}.")
    if given is not None:
        return normaliser_record(_read_normaliser(given))

    # One that is still around the env.
    passed = unwrap_vec_normalize(env) if isinstance(env, VecEnv) else None
    for candidate in (passed, model.get_vec_normalize_env()):
        if candidate is not None and (_has_learned(candidate) or not model.num_timesteps):
            return normaliser_record(candidate)

    # Our models keep their own, and rl-zoo saves it beside the model.
    if isinstance(model, Durable):
        return model.normaliser
    for path in [] if file is None else [statistics_file(file), _checkpoint_statistics(file)]:
        if path.is_file():
            return normaliser_record(_read_normaliser(path))
    if file is not None and (run := ZooRun.around(file)):
        if (run.folder / "vecnormalize.pkl").is_file():
            return normaliser_record(_of_the_run(model, file, run.folder))
        if not run.normalises:
            return None
    _require_known_to_be_raw(model)
    return None


def _checkpoint_statistics(model_file: Path) -> Path:
    """SB3's CheckpointCallback saves those of rl_model_2048_steps.zip as rl_model_vecnormalize_2048_steps.pkl."""
    return model_file.with_name(re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1.pkl", model_file.stem, count=1))


def _of_the_run(model: BaseAlgorithm, file: Path, run: Path) -> VecNormalize:
    """The one VecNormalize that rl-zoo keeps for a whole run, provided that it was saved at this model's step."""
    normaliser = _read_normaliser(run / "vecnormalize.pkl")
    if file.stem == run.name or not normaliser.norm_obs:
        return normaliser
    # It has seen one observation from each step, and one from each env's first reset.
    if abs(getattr(normaliser.obs_rms, "count", 0.0) - model.num_timesteps - model.n_envs) < 1:
        return normaliser
    raise InputError(
        f"rl-zoo kept only the VecNormalize statistics of the run's end, and {file.name} is from step "
        f"{model.num_timesteps:,}, when they differed. Convert {run.name}.zip, or train through `gym-lyapunov zoo`, "
        "which keeps each checkpoint's own. If you have those, pass their .pkl file as `normaliser` (--normaliser)."
    )


def _require_known_to_be_raw(model: BaseAlgorithm) -> None:
    """On-policy algorithms keep the original observation only under VecNormalize. SAC and TD3 always keep it."""
    if model._last_original_obs is None:
        return
    if isinstance(model.policy, ActorCriticPolicy):
        raise InputError(f"the model was trained under VecNormalize. {_REMEDY}.")
    trained_on_its_env = model.get_env() is not None and model._last_obs is not None and hasattr(model, "_logger")
    if not trained_on_its_env:
        raise InputError(
            f"a SAC or TD3 file does not say whether it was trained under VecNormalize. {_REMEDY}, or False "
            "(--normaliser none) if there was none."
        )


def _has_learned(normaliser: VecNormalize) -> bool:
    """A new one has seen no observation, so it cannot be that of training."""
    return not normaliser.norm_obs or getattr(normaliser.obs_rms, "count", 1) >= 1


def _read_normaliser(file: PathLike) -> VecNormalize:
    try:
        normaliser = pickle.loads(Path(file).read_bytes())
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{file} is not a readable VecNormalize file: {error}") from None
    if not isinstance(normaliser, VecNormalize):
        raise InputError(f"{file} holds a {type(normaliser).__name__}, not a VecNormalize")
    return normaliser


def frozen_normaliser(record: NormaliserRecord | None, size: int) -> Normaliser | None:
    """Turn recorded statistics into the fixed normaliser of a `Network`.

    Args:
        record: The statistics, or None.
        size: The number of leading observations that the actor reads.

    Returns:
        The normaliser, or None if the observations were not normalised.

    Raises:
        InputError: If the record has fewer observations than `size`.
    """
    if record is None or WHOLE_OBSERVATION not in record["statistics"]:
        return None
    mean, variance, _ = (np.array(part) for part in record["statistics"][WHOLE_OBSERVATION])
    if len(mean) < size:
        raise InputError(f"the normaliser has {len(mean)} observations, but the policy reads {size}")
    return Normaliser(mean=mean[:size], std=np.sqrt(variance[:size] + record["epsilon"]), clip=record["clip"])
