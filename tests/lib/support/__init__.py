"""Plants, independent references and ways to run the command, which the tests share.

It lies in `tests/lib`, so that only this package is on the path. With `tests` there, its folders could hide real ones.
"""

from support.commands import ENVIRONMENT, command, python
from support.paths import ROOT

__all__ = ["ENVIRONMENT", "ROOT", "command", "python"]
