"""Finding out how a model's policy was wired to its plant."""

from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.vec_env import VecEnv

from gym_lyapunov.controllers import ActionMap, Features, frame
from gym_lyapunov.envs import is_ours
from gym_lyapunov.envs.batch import SCALED_BOUND, wiring_of
from gym_lyapunov.envs.stored_wiring import Wiring, wiring_for
from gym_lyapunov.envs.task import TASK_ID
from gym_lyapunov.errors import InputError, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.plants import Plant
from gym_lyapunov.tasks import BUILT_IN, Task, load_task
from sb3_ext.checkpoints import provenance
from sb3_ext.convert.zoo_run import ZooRun
from sb3_ext.envs.vector_rewards import as_vec_env

TrainedOn = GymEnv | Plant | Task | PathLike | None
"""An env, its id, a spec or a plant."""


def _require_plain(altering: list[str]) -> None:
    if altering:
        raise InputError(
            f"the policy was trained under {altering[0]}, which may change observations or actions and cannot be built "
            "into a controller. If it changes neither, pass the bare env: to_controller(model, env)."
        )


def find_wiring(model: BaseAlgorithm, env: TrainedOn, file: Path | None, ignore_wrappers: bool) -> Wiring:
    """Find how a policy's observations and actions map to the signals of its plant.

    An env object that is passed decides. An env id comes next, then what the model or its rl-zoo run records, and a
    task or a plant last.

    Args:
        model: The trained model.
        env: What the caller says that it was trained on, or None.
        file: The model's file, if it came from one.
        ignore_wrappers: Whether to accept unknown wrappers on the user's own env.

    Returns:
        The fields of a `Network`, other than its layers and normaliser.

    Raises:
        InputError: If no source tells, or a wrapper may have changed observations or actions.
    """
    if isinstance(env, VecEnv | gym.Env):
        return _of_env(env)
    model_env = model.get_env()
    recorded = getattr(model, "provenance", None)
    from_space = wiring_of(model.observation_space)
    if isinstance(env, str) and env not in BUILT_IN and not Path(env).is_file():
        require_known("env id or spec", [env], [*gym.registry, *BUILT_IN])
        return from_space or _of_env(gym.make(env))
    if recorded and "wiring" in recorded["env"]:
        _require_plain(_recorded_alterations(recorded))
        return cast(Wiring, recorded["env"]["wiring"])
    if model_env is not None and provenance.env_model(model_env.unwrapped) is not None:
        wiring = _of_env(model_env)
        if from_space is not None and _action_of(from_space) != _action_of(wiring):
            raise InputError(
                "the model was made on an env with another `base`, `hold` or scaling than the env that it has now. "
                "Pass the one that it was trained on: to_controller(model, env)."
            )
        return wiring
    run = None if file is None else ZooRun.around(file)
    if run is not None and (of_the_run := _zoo_wiring(run, from_space)) is not None:
        return of_the_run
    if env is None:
        raise _unknown()
    plant = env if isinstance(env, Plant) else load_task(env)
    if not ignore_wrappers:
        _require_raw_states(model, run, plant.plant if isinstance(plant, Task) else plant)
    return _of_plant(model, plant, from_space)


def _require_raw_states(model: BaseAlgorithm, run: ZooRun | None, plant: Plant) -> None:
    """Refuse a policy from the user's own env if the model or its rl-zoo run shows a wrapper that may alter it."""
    model_env = model.get_env()
    recorded = getattr(model, "provenance", None)
    wrappers = [
        *([] if model_env is None else provenance.altering_layers(model_env)),
        *(_recorded_alterations(recorded) if recorded else []),
        *([] if run is None else run.alterations),
    ]
    # An action in [-1, 1] is taken to span the limits in any case.
    if model_env is not None and _spans_the_limits(model_env, plant):
        wrappers = [name for name in wrappers if name != "RescaleAction"]
    if wrappers:
        raise InputError(
            f"the policy was trained under {wrappers[0]}, which may change observations or actions and cannot be built "
            "into a controller. To normalise observations, train under VecNormalize. If it changes neither, call "
            "to_controller with ignore_wrappers=True."
        )


def _spans_the_limits(env: VecEnv, plant: Plant) -> bool:
    """Whether the actions of the innermost env range over the plant's input limits."""
    space = env.get_attr("unwrapped", 0)[0].action_space
    if not isinstance(space, gym.spaces.Box) or space.shape != (plant.n_inputs,):
        return False
    return np.allclose([space.low, space.high], plant.input_limits)


def _recorded_alterations(recorded: provenance.Provenance) -> list[str]:
    """The recorded wrappers that may change observations or actions. Older models hold only the layers' names."""
    names = recorded["structure"][1:]
    by_name = provenance.altering_names(names, ends_with_the_env=bool(names) and names[-1].endswith("Env"))
    return list(recorded.get("altered_by", by_name))


def _action_of(wiring: Wiring) -> list[object]:
    return [wiring.get(name) for name in ("observer", "drive", "hold", "input_limits")]


def _unknown() -> InputError:
    return InputError(
        "the model does not say which plant it controls, or how. Give the id of the env that it was trained on "
        "(--env) or its spec; from Python also the env itself, or a Plant whose raw state it observed."
    )


def _of_env(env: GymEnv) -> Wiring:
    vec_env = as_vec_env(env)
    if (traced := provenance.env_model(vec_env.unwrapped)) is None:
        raise _unknown()
    _require_plain(provenance.altering_layers(vec_env))
    return traced.wiring


def _of_plant(model: BaseAlgorithm, plant: Plant | Task, from_space: Wiring | None) -> Wiring:
    """The wiring of a policy that observed the plant's raw state, or was trained on a task's env."""
    operating_point = None
    if isinstance(plant, Task):
        operating_point = plant.operating_point
        plant = plant.plant
    space = model.observation_space
    on_a_task = isinstance(space, gym.spaces.Box) and (space.high == np.float32(SCALED_BOUND)).all()
    if from_space is not None and from_space["observer"].get("bound"):
        return from_space
    if on_a_task and from_space is None:
        raise InputError(
            "the file does not say whether its env had `base` or `hold`. Pass that env to to_controller or, "
            f"if it had neither, --env {TASK_ID} to the command."
        )
    if not on_a_task and space.shape != (plant.n_states,):
        raise _unknown()
    return from_space or wiring_for(frame(plant, operating_point), Features.raw(plant.n_states), ActionMap(), hold=1)


def zoo_env(file: Path) -> tuple[str, dict[str, Any]] | None:
    """Read the env's id and keywords from the rl-zoo run in which a model lies.

    Args:
        file: The model's file. Like the model, the run's files can run code.

    Returns:
        The id and the keywords, or None if the file is not in a run.

    Raises:
        InputError: If the run had a wrapper, other than a stack of frames, that may change observations or actions.
    """
    if (run := ZooRun.around(file)) is None:
        return None
    _require_plain([name for name in run.alterations if name != "VecFrameStack"])
    return run.env_id, run.keywords


def _zoo_wiring(run: ZooRun, from_space: Wiring | None) -> Wiring | None:
    """The wiring of the run's env, if that is ours. If its id is withdrawn, the observation space still holds that."""
    if not is_ours(run.env_id) and from_space is None:
        return None
    _require_plain(run.alterations)
    return _of_env(gym.make(run.env_id, **run.keywords)) if is_ours(run.env_id) else from_space  # type: ignore[arg-type]
