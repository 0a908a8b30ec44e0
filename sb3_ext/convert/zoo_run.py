"""The settings that rl-zoo keeps beside a model."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import yaml

from sb3_ext.checkpoints.provenance import altering_names


class ZooRun(NamedTuple):
    """How the models of one rl-zoo run were trained.

    Attributes:
        folder: The run's subfolder of settings, such as `Env-v0_3/Env-v0/`.
        env_id: The id of its env.
        keywords: That env's keywords.
        normalises: Whether it used VecNormalize.
        alterations: The names of its wrappers that may change observations or actions.
    """

    folder: Path
    env_id: str
    keywords: dict[str, object]
    normalises: bool
    alterations: list[str]

    @classmethod
    def around(cls, file: Path) -> Self | None:
        """Read the run in which a model lies.

        Args:
            file: The model's file. Like the model, the run's files can run code.

        Returns:
            The run, or None if the file is not in one.
        """
        run = file.resolve().parent
        for folder in (arguments.parent for arguments in run.glob("*/args.yml")):
            if (folder / "config.yml").is_file() and run.name.startswith(f"{folder.name}_"):
                return cls._read(folder)
        return None

    @classmethod
    def _read(cls, folder: Path) -> Self:
        settings, flags = (yaml.unsafe_load((folder / name).read_text()) for name in ("config.yml", "args.yml"))
        entries = np.hstack([settings.get(key) or [] for key in ("env_wrapper", "vec_env_wrapper")])
        names = [str(next(iter(entry)) if isinstance(entry, dict) else entry).rpartition(".")[2] for entry in entries]
        if settings.get("frame_stack"):
            names.append("VecFrameStack")
        return cls(
            folder=folder,
            env_id=flags["env"],
            keywords=dict(flags.get("env_kwargs") or settings.get("env_kwargs") or {}),
            normalises=bool(settings.get("normalize")),
            alterations=altering_names(names, ends_with_the_env=False),
        )
