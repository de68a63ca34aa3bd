"""TF32 is off while measuring, and the caller's choice is back afterwards."""

import pytest
import torch
from torch import nn

from ntk2st import empirical_ntk
from ntk2st.networks.scoring import score
from ntk2st.ntk.features import Features

B = torch.backends
PRODUCTS = (B.cuda.matmul, B.cudnn.conv, B.cudnn.rnn, B.mkldnn.matmul)
OLD = (lambda: B.cuda.matmul.allow_tf32, lambda: B.cudnn.allow_tf32)
CHOICES = {
    "default": lambda: None,
    "old, high": lambda: torch.set_float32_matmul_precision("high"),
    "old, medium": lambda: torch.set_float32_matmul_precision("medium"),
    "old, allowed": lambda: setattr(B.cuda.matmul, "allow_tf32", True),
    "old, no cuDNN": lambda: setattr(B.cudnn, "allow_tf32", False),
    "new, all": lambda: setattr(B, "fp32_precision", "tf32"),
    "new, none": lambda: setattr(B, "fp32_precision", "ieee"),
    "new, matmul": lambda: setattr(B.cuda.matmul, "fp32_precision", "tf32"),
    "new, convolutions": lambda: setattr(B.cudnn.conv, "fp32_precision", "ieee"),
}


def settings():
    found = [each.fp32_precision for each in PRODUCTS]
    for read in (*OLD, torch.get_float32_matmul_precision):
        try:
            found.append(read())
        except RuntimeError:
            found.append("contradicted")
    return found


@pytest.fixture(autouse=True)
def torchs_defaults():
    yield
    B.fp32_precision, B.cudnn.allow_tf32 = "none", True
    torch.set_float32_matmul_precision("highest")
    B.cuda.matmul.fp32_precision = B.mkldnn.matmul.fp32_precision = "none"


@pytest.mark.parametrize("choice", CHOICES)
def test_scores_and_kernels_are_in_true_float32(choice, monkeypatch):
    network, seen, gram = nn.Linear(2, 1), [], Features.gram
    network.register_forward_hook(lambda *_: seen.append(settings()))
    monkeypatch.setattr(Features, "gram", lambda *both: seen.append(settings()) or gram(*both))
    CHOICES[choice]()
    before = settings()
    score(network, torch.ones(3, 2))
    empirical_ntk(network, torch.ones(3, 2))
    assert len(seen) > 2
    assert all(each == [*["ieee"] * 4, False, False, "highest"] for each in seen)
    assert settings() == before


def test_a_wider_setting_still_reaches_the_products_afterwards():
    B.fp32_precision = "tf32"
    score(nn.Linear(2, 1), torch.ones(3, 2))
    B.fp32_precision = "ieee"
    assert B.cuda.matmul.fp32_precision == "ieee"
