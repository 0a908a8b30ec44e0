"""Picking the best of several networks."""

import pytest
from support.controllers import network
from support.simple_plants import FAST, discrete_task

from gym_lyapunov.synthesis.policy_selector import PolicySelector


def gain_network(task, gain):
    """u = -gain x, near enough: the hidden unit is almost linear, and an action of 1 is an input of 3."""
    return network(task.plant, ([[0.1]], [0], "tanh"), ([[-gain / 0.3]], [0], "none"))


def test_the_selector_scores_networks_and_picks_the_best():
    task = discrete_task(fast=FAST)
    networks = [gain_network(task, gain) for gain in (0.3, 0.6, -0.1)]
    judge = PolicySelector(task, 0, networks[0])
    assert [judge.satisfactions(each)[0] for each in networks] == pytest.approx([0.4, 0.8, 0])  # 7 and 3 samples
    assert judge.best(networks).row == 1
