"""The policies and their optimiser."""

import numpy as np
import torch

from sb3_ext.policies import EagerAdam


def test_the_adam_that_loads_quickly_takes_torchs_own_steps():
    def path(kind):
        weights = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
        optimiser = kind([weights], lr=0.1)
        for _ in range(5):
            optimiser.zero_grad()
            (weights**4).sum().backward()
            optimiser.step()
            optimiser.load_state_dict(optimiser.state_dict())
        return weights.detach().numpy()

    np.testing.assert_array_equal(path(EagerAdam), path(torch.optim.Adam))
