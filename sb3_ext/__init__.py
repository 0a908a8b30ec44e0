"""Stable-Baselines3 extensions: the two papers' algorithms, and the workflows built on them."""

from sb3_ext.aplr import APLRPPO
from sb3_ext.aplr_rule import aplr_factor
from sb3_ext.maxmin import MaxMinPPO
from sb3_ext.vec_env import make_vec_env
