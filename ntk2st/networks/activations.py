"""Activations by name."""

from collections.abc import Callable
from functools import partial

from torch import nn

from ntk2st.errors import check_choice

ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": partial(nn.ReLU, inplace=True),
    "leaky_relu": nn.LeakyReLU,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "identity": nn.Identity,
}


def activation_named(name: str) -> nn.Module:
    """A new activation layer."""
    check_choice("model.activation", name, ACTIVATIONS)
    return ACTIVATIONS[name]()
