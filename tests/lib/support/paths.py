"""Where the repository and its stored files are."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
STORED = ROOT / "tests/stored"
FORMAT_1 = STORED / "format1"
FORMAT_2 = STORED / "format2"
FORMAT_3 = STORED / "format3"
FORMAT_4 = STORED / "format4"
FORMAT_5 = STORED / "format5"
SUITE_V0 = STORED / "suite-v0"  # the specs and the tuned controllers of the withdrawn -v0 envs
