"""Registers our parts with rl-zoo, then runs one of its own scripts."""

import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import rl_zoo3
from rl_zoo3 import exp_manager, utils

from gym_lyapunov.errors import InputError, NonFiniteError, require_known
from sb3_ext.workflows.hyperparams import ALGORITHMS
from sb3_ext.workflows.zoo import envs, models, search
from sb3_ext.workflows.zoo.manager import Manager

SCRIPTS = {
    **{name: f"rl_zoo3.{name}" for name in ("train", "enjoy", "record_video")},
    **{name: f"rl_zoo3.plots.{name}" for name in ("plot_train", "all_plots", "plot_from_file")},
}
USAGE = f"""Usage: gym-lyapunov zoo {"|".join(SCRIPTS)} [rl-zoo's own flags]

The algorithms are rl-zoo's, and {", ".join(ALGORITHMS)}.
With `train -i MODEL.zip --resume`, one of ours goes on exactly where it stopped."""


def launch(arguments: Sequence[str]) -> None:
    """Run `python -m rl_zoo3.SCRIPT ...` in this process, with this package's algorithms, configs and safeguards.

    It patches rl_zoo3 and replaces `sys.argv`, and undoes neither.

    Args:
        arguments: The script's name, and then its flags. With none, or with `--help` first, the usage is printed.

    Raises:
        InputError: If the script is unknown, or rl-zoo refuses its input.
    """
    if not arguments or arguments[0] in ("-h", "--help"):
        print(USAGE)
        return
    script, *flags = arguments
    require_known("zoo script", [script], SCRIPTS)
    Manager.resume = script == "train" and "--resume" in flags
    if Manager.resume:
        flags.remove("--resume")
    if script in ("enjoy", "record_video") and Path("logs").is_dir():
        flags = ["--folder", "logs", *flags]  # where `train` writes; a later flag wins

    rl_zoo3.ALGOS.update({name: models.safely_saved(kind) for name, kind in {**rl_zoo3.ALGOS, **ALGORITHMS}.items()})
    search.register()
    replay = models.Replay()
    vars(utils).update(
        get_wrapper_class=envs.wrapper_class, get_model_path=replay.model_path, create_test_env=replay.env
    )
    vars(exp_manager).update(get_wrapper_class=envs.wrapper_class, ExperimentManager=Manager)
    sys.argv = [SCRIPTS[script], *flags]
    try:
        runpy.run_module(SCRIPTS[script], run_name="__main__")
    except (ValueError, AssertionError) as error:  # how the zoo itself refuses bad input
        origin = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
        if isinstance(error, InputError | NonFiniteError) or not origin.is_relative_to(Path(rl_zoo3.__file__).parent):
            raise
        raise InputError(str(error)) from None
