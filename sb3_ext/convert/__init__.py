"""From a trained SB3 model to the plain-data controller that is scored, proved and exported."""

from sb3_ext.convert.controller import to_controller
from sb3_ext.convert.loading import load_model

__all__ = ["load_model", "to_controller"]
