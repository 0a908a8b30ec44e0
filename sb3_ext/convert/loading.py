"""Opening a model's file without being told its algorithm."""

from pathlib import Path

from stable_baselines3 import PPO, SAC, TD3
from stable_baselines3.common.base_class import BaseAlgorithm

from gym_lyapunov.errors import InputError
from gym_lyapunov.files import PathLike
from sb3_ext.algorithms.apg import MaxMinAPG
from sb3_ext.algorithms.aplr import APLRPPO
from sb3_ext.algorithms.fuzzy_ac import MaxMinFuzzyAC
from sb3_ext.algorithms.maxmin import MaxMinPPO
from sb3_ext.checkpoints.durable import saved_settings, zip_path

# A file does not name its algorithm, but each stores a setting that none of those after it has.
_OWN_SETTINGS: dict[str, type[BaseAlgorithm]] = {
    **{algorithm.own_setting: algorithm for algorithm in (MaxMinFuzzyAC, MaxMinAPG, MaxMinPPO)},
    "etas": APLRPPO,
    "n_epochs": PPO,
    "target_entropy": SAC,
    "policy_delay": TD3,
}
RECURRENT = "a recurrent policy's LSTM cannot be built into a controller. Train PPO, SAC or TD3 with MlpPolicy."


def load_model(path: PathLike) -> BaseAlgorithm:
    """Load a model without being told its algorithm.

    Args:
        path: The zip file of one of this package's models or of PPO, SAC, TD3, TQC or RecurrentPPO. It can run
            code, so trust it first.

    Returns:
        The model, on the CPU and without an env. SAC and TD3 get a replay buffer of one step.

    Raises:
        InputError: If the file is damaged, or holds an unknown algorithm.

    Example:
        >>> from sb3_ext import APLRPPO, load_model
        >>> APLRPPO("MlpPolicy", "CartPoleLyapunov-v0").save("model.zip")
        >>> type(load_model("model.zip")).__name__
        'APLRPPO'
    """
    path = zip_path(path)
    data = saved_settings(path)
    if "Recurrent" in str(data.get("policy_class", {}).get("__init__")):
        from sb3_contrib import RecurrentPPO  # rl-zoo requires it

        return RecurrentPPO.load(Path(path), device="cpu")
    if "sb3_contrib" in str(data.get("policy_class", {}).get("__module__")) and "top_quantiles_to_drop_per_net" in data:
        from sb3_contrib import TQC

        return TQC.load(Path(path), device="cpu", buffer_size=1)
    for setting, algorithm in _OWN_SETTINGS.items():
        if setting in data and algorithm in (SAC, TD3):
            return algorithm.load(Path(path), device="cpu", buffer_size=1)  # a replay buffer can take gigabytes
        if setting in data:
            return algorithm.load(Path(path), device="cpu")
    raise InputError(
        "only the files of our models, PPO, SAC, TD3, TQC and RecurrentPPO are known. Load it with its own class."
    )
