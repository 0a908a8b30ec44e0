"""Model files in a zoo run: written whole, and each kept with the normaliser statistics of its own moment."""

import pickle
from pathlib import Path
from typing import Any

from rl_zoo3.utils import create_test_env, get_model_path
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from gym_lyapunov.files import PathLike, atomic
from sb3_ext.checkpoints.durable import Durable, require_whole, save_atomically, zip_path
from sb3_ext.checkpoints.normaliser import install_normaliser, normaliser_record
from sb3_ext.convert.statistics import statistics_file


def safely_saved(algorithm: Any) -> Any:
    """Derive an algorithm whose `save` is atomic, and writes the VecNormalize beside the model.

    Args:
        algorithm: The algorithm's class.

    Returns:
        A subclass of the same name. Its files do not name the class, so SB3 reads them as before.
    """

    def save(self: Any, path: PathLike, *exclude_include: Any) -> None:
        if (normaliser := self.get_vec_normalize_env()) is not None:
            folder = zip_path(path).parent
            shared = [config.with_name("vecnormalize.pkl") for config in folder.glob("*/config.yml")]
            for target in [statistics_file(path), *shared]:
                with atomic(target) as file:
                    pickle.dump(normaliser, file)
        save_model = algorithm.save if issubclass(algorithm, Durable) else save_atomically
        save_model(self, path, *exclude_include)

    return type(algorithm.__name__, (algorithm,), {"save": save})


def use_own_statistics(env: VecEnv, model_path: PathLike) -> bool:
    """Give an env the VecNormalize statistics saved with this very model. rl-zoo keeps one file for all its models.

    Args:
        env: The vector env, whose VecNormalize is changed in place.
        model_path: The model's file.

    Returns:
        Whether it had a VecNormalize, and the model had statistics of its own.
    """
    normaliser = unwrap_vec_normalize(env)
    file = statistics_file(model_path)
    if normaliser is None or not file.is_file():
        return False
    install_normaliser(normaliser, normaliser_record(pickle.loads(file.read_bytes())))
    return True


class Replay:
    """Stands in for the two zoo functions with which `enjoy` and `record_video` find a model and build its env."""

    def __init__(self) -> None:
        self._model = Path()

    def model_path(self, *arguments: Any, **keywords: Any) -> tuple[str, str, str]:
        """Find a model as rl-zoo's `get_model_path` does, check its file, and remember it.

        Args:
            *arguments: Those of `get_model_path`.
            **keywords: Those of `get_model_path`.

        Returns:
            The name prefix, the model's path and the run's folder.
        """
        found = get_model_path(*arguments, **keywords)
        self._model = Path(found[1])
        require_whole(self._model)
        return found

    def env(self, *arguments: Any, **keywords: Any) -> VecEnv:
        """Build an env as rl-zoo's `create_test_env` does.

        Args:
            *arguments: Those of `create_test_env`.
            **keywords: Those of `create_test_env`.

        Returns:
            The env, with the statistics of the remembered model if that has its own.
        """
        env = create_test_env(*arguments, **keywords)
        use_own_statistics(env, self._model)
        return env
