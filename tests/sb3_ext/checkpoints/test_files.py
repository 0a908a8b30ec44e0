"""Model files survive failed saves and kills, and record how they were made."""

import json
import os
import shutil
import signal
import threading
import time
import zipfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from support.commands import command, python
from support.paths import STORED
from support.training import SHORT_ROLLOUTS, weights

from gym_lyapunov import InputError, NonFiniteError
from sb3_ext import APLRPPO, load_model


def test_a_failed_save_leaves_the_earlier_file_whole():
    model = APLRPPO("MlpPolicy", "Pendulum-v1", **SHORT_ROLLOUTS)
    model.save("model")
    good = Path("model.zip").read_bytes()
    model.lock = threading.Lock()
    with pytest.raises(TypeError):
        model.save("model")
    del model.lock
    torch.nn.init.constant_(model.policy.value_net.bias, np.nan)
    with pytest.raises(NonFiniteError, match="not saved"):
        model.save("model")
    assert Path("model.zip").read_bytes() == good
    assert os.listdir() == ["model.zip"]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.slow
def test_twenty_kills_during_saves_leave_twenty_loadable_files():
    model = APLRPPO("MlpPolicy", "Pendulum-v1", **SHORT_ROLLOUTS).learn(16)
    caught_writing = 0
    for attempt in range(20):
        model.save(path := Path(str(attempt), "model.zip"))
        if not (child := os.fork()):
            try:
                for _ in range(1000):
                    model.save(path)
            finally:
                os._exit(1)
        time.sleep(0.05 + 0.003 * attempt)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        caught_writing += len(os.listdir(path.parent)) > 1
        np.testing.assert_array_equal(weights(APLRPPO.load(path)), weights(model))
    assert caught_writing


def test_a_model_records_how_it_was_made_and_notices_other_physics():
    APLRPPO("MlpPolicy", gym.make("CartPoleLyapunov-v0", length=0.7), seed=3, **SHORT_ROLLOUTS).learn(16).save("model")
    record = json.loads(zipfile.ZipFile("model.zip").read("data"))["provenance"]
    assert (record["env"]["id"], record["env"]["kwargs"], record["seed"]) == ("CartPoleLyapunov-v0", {"length": 0.7}, 3)
    assert record["versions"]["torch"] == torch.__version__
    with pytest.warns(UserWarning, match="trained on CartPoleLyapunov-v0 {'length': 0.7}"):
        APLRPPO.load("model", gym.make("CartPoleLyapunov-v0"))


def test_a_damaged_zip_is_named():
    shutil.copy(STORED / "format1/aplr.zip", "model.zip")
    whole = Path("model.zip").read_bytes()
    for content in (whole[: len(whole) // 2], whole[:-9000] + bytes(100) + whole[-8900:]):
        Path("model.zip").write_bytes(content)
        code, output = command("evaluate", "cartpole", "model.zip")
        assert (code, "model.zip is not a readable SB3 model" in output) == (2, True)
        with pytest.raises(InputError, match="not a readable SB3 model"):
            APLRPPO.load("model")


INTERRUPT_A_SAVE = """
import signal, zipfile
from gym_lyapunov.cli import main
signal.signal(signal.SIGINT, signal.default_int_handler)
close, closed = zipfile._ZipWriteFile.close, []
def interrupted(part):
    closed.append(part)
    if len(closed) == 2:
        signal.raise_signal(signal.SIGINT)
    close(part)
zipfile._ZipWriteFile.close = interrupted
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["ppo", "aplr_ppo"])
@pytest.mark.parametrize("during", ["a checkpoint", "the final save"])
def test_ctrl_c_in_the_middle_of_a_save_loses_nothing(algorithm, during):
    final = during == "the final save"
    flags = f"zoo train --algo {algorithm} --env CartPoleLyapunov-v0 --eval-freq -1 --verbose 0 --save-freq"
    output = python("-c", INTERRUPT_A_SAVE, *flags.split(), *([-1, "-n", 64] if final else [2048]), code=130)
    (file,) = (
        Path().glob("logs/*/*/CartPoleLyapunov-v0.zip") if final else output.split("The checkpoint is ")[1].split()[:1]
    )
    assert load_model(file).num_timesteps > 0
