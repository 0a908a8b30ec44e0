"""A saved controller as C99 or ONNX, generated from the same law that is simulated and proved."""

from gym_lyapunov.export.c import to_c
from gym_lyapunov.export.onnx_model import to_onnx

__all__ = ["to_c", "to_onnx"]
