"""The command that draws the papers' figures."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.commands import command


@pytest.mark.slow
def test_each_figure_of_both_papers_is_an_image_with_something_in_it():
    assert command("figures", "--seeds", 1, "--workers", 1, "--out", "images")[0] == 0
    files = sorted(Path("images").iterdir())
    numbers = [*(f"chen2020-{number}" for number in range(1, 6)), *(f"kang-bien-{number}" for number in range(1, 5))]
    assert [file.name[: len(number)] for file, number in zip(files, numbers, strict=True)] == numbers
    for file in files:
        pixels = np.asarray(Image.open(file).convert("RGB")).astype(int)
        assert (np.ptp(pixels, axis=2) > 20).mean() > 0.002  # axes and text are grey
