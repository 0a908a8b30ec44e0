"""The compiled backend: when it is used, and how SB3's objects are passed to the numba kernels."""

from sb3_ext.backend.choice import BACKENDS, choose_trainer, suits_the_kernels

__all__ = ["BACKENDS", "choose_trainer", "suits_the_kernels"]
