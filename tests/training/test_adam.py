import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from torch import nn

from ntk2st.training import Batch
from ntk2st.training.adam import Adam
from ntk2st.training.loop import take_step


def test_the_steps_are_those_of_torch():
    torch.manual_seed(0)
    ours, rows = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)), torch.randn(20, 3)
    theirs = deepcopy(ours)
    optimizers = Adam(ours.parameters(), 0.01), torch.optim.Adam(theirs.parameters(), 0.01)
    for network, optimizer in zip((ours, theirs), optimizers, strict=True):
        for _ in range(30):
            take_step(network, optimizer, Batch(rows, torch.ones(20), torch.ones(20)))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.slow
def test_a_trained_test_does_not_import_the_compiler():
    code = """
import sys, numpy, ntk2st
ntk2st.two_sample_test(*numpy.random.default_rng(0).normal(size=(2, 10, 2)), method="sequential")
sys.exit("torch._dynamo" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
