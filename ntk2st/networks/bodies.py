"""Fully connected, convolutional and residual networks, in two parametrisations.

``"standard"`` is PyTorch's default initialisation. ``"ntk"`` is that of Bowman and Montúfar:
N(0, 1) parameters, and each layer's output divided by the root of its input width, counting
channels only for a convolution. Only there does the kernel freeze as the network widens.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ntk2st.errors import InputError, check_choice
from ntk2st.networks.activations import activation_named
from ntk2st.networks.paired import check_size
from ntk2st.networks.twins import antisymmetric


class Multiply(nn.Module):
    """Multiply by a constant."""

    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.factor


class Residual(nn.Sequential):
    """Add the input to the output of some layers."""

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


def fully_connected(
    shape: Sequence[int],
    width: int = 120,
    depth: int = 1,
    activation: str = "tanh",
    parametrisation: str = "ntk",
    zero_output: bool = True,
) -> nn.Module:
    """``depth`` hidden layers and a readout.

    Args:
        shape: The shape of one row, which is flattened.
        width: Units in each layer of both antisymmetric halves together.
        depth: Hidden layers.
        activation: A name in `ntk2st.networks.activations.ACTIVATIONS`.
        parametrisation: ``"ntk"`` or ``"standard"``.
        zero_output: If false, one ordinary network of the whole width.
    """
    units = _units(width, depth, math.prod(shape), parametrisation, zero_output)
    layers: list[nn.Module] = [nn.Flatten()]
    for inputs, outputs in pairwise([math.prod(shape)] + [units] * depth):
        layers += [
            *_layer(nn.Linear(inputs, outputs), parametrisation),
            activation_named(activation),
        ]
    return _finish(layers, units, parametrisation, zero_output)


def resnet(
    shape: Sequence[int],
    width: int = 120,
    depth: int = 2,
    activation: str = "tanh",
    parametrisation: str = "ntk",
    zero_output: bool = True,
) -> nn.Module:
    """A first layer, ``depth`` blocks α ↦ α + ω(Wα), and a readout; see `fully_connected`."""
    units = _units(width, depth, math.prod(shape) + width, parametrisation, zero_output)

    def block(inputs: int) -> list[nn.Module]:
        return [*_layer(nn.Linear(inputs, units), parametrisation), activation_named(activation)]

    layers = [nn.Flatten(), *block(math.prod(shape))]
    layers += [Residual(*block(units)) for _ in range(depth)]
    return _finish(layers, units, parametrisation, zero_output)


def cnn(
    shape: Sequence[int],
    width: int = 16,
    depth: int = 2,
    activation: str = "tanh",
    parametrisation: str = "ntk",
    zero_output: bool = True,
) -> nn.Module:
    """``depth`` convolutions of size 3 that keep the size, and a readout; see `fully_connected`.

    The width counts channels. A row ``(channels, height, width)`` is an image, ``(height, width)``
    an image of one channel, and ``(length,)`` a signal of one channel.
    """
    channels, *extent = shape if len(shape) > 2 else (1, *shape)
    if len(extent) > 2:
        raise InputError(f"model=cnn takes rows of at most three axes, got {tuple(shape)}")
    units = _units(width, depth, math.prod(shape), parametrisation, zero_output)
    convolution = nn.Conv1d if len(extent) == 1 else nn.Conv2d
    layers: list[nn.Module] = [nn.Flatten(), nn.Unflatten(1, (channels, *extent))]
    for inputs, outputs in pairwise([channels] + [units] * depth):
        layer = convolution(inputs, outputs, 3, padding=1)
        layers += [*_layer(layer, parametrisation), activation_named(activation)]
    return _finish([*layers, nn.Flatten()], units * math.prod(extent), parametrisation, zero_output)


def linear(
    shape: Sequence[int], parametrisation: str = "ntk", zero_output: bool = True
) -> nn.Module:
    """A readout alone. It is linear in its parameters, so its kernel never moves."""
    _units(2, 1, math.prod(shape), parametrisation, zero_output)
    return _finish([nn.Flatten()], math.prod(shape), parametrisation, zero_output)


def _units(width: int, depth: int, inputs: int, parametrisation: str, zero_output: bool) -> int:
    check_size(width, depth, inputs)
    check_choice("model.parametrisation", parametrisation, ("ntk", "standard"))
    check_choice("model.zero_output", zero_output, (True, False))
    return width // 2 if zero_output else width


def _layer(layer: nn.Linear | nn.Conv1d | nn.Conv2d, parametrisation: str) -> list[nn.Module]:
    if parametrisation == "standard":
        return [layer]
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.normal_()
    return [Multiply(1 / math.sqrt(layer.weight.shape[1])), layer]


def _finish(layers: list[nn.Module], size: int, parametrisation: str, zero: bool) -> nn.Module:
    body = nn.Sequential(*layers, *_layer(nn.Linear(size, 1), parametrisation))
    return antisymmetric(body) if zero else body
