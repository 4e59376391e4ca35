"""Fully connected layers, with masks that can make them autoregressive (MADE)."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

_ONE, _HALF, _SOFT = np.float32(1), np.float32(0.5), np.float32(0.01)


class Layer(NamedTuple):
    """Where a layer's training starts, and which of its weights may be other than zero."""

    weight: np.ndarray
    bias: np.ndarray
    mask: np.ndarray


def stack(
    inputs: np.ndarray, outputs: np.ndarray, hidden: Sequence[int], rng: np.random.Generator
) -> list[Layer]:
    """Return layers whose outputs start near zero.

    Inputs and outputs are given as ranks: an output sees the inputs whose rank is at most its own.
    """
    ranks = [inputs, *(np.arange(width) % (outputs.max() + 1) for width in hidden), outputs]
    layers = []
    for i, (before, after) in enumerate(pairwise(ranks)):
        mask = after[:, None] >= before
        spread = (0.5 if i < len(hidden) else 0.005) / np.sqrt(mask.sum(axis=1).clip(1))
        bias = rng.normal(0, 0.3 * (i == 0), (len(after), 1))
        layers.append(Layer(rng.standard_normal(mask.shape) * mask * spread[:, None], bias, mask))
    return layers


def _magnitude(a: Variable) -> Variable:
    """Data often tell of a parameter through their sizes, on a log scale."""
    return _HALF * pt.log(_ONE + pt.sqr(a + a))


def _ramp(a: Variable) -> Variable:
    return _HALF * (a + pt.sqrt(pt.sqr(a) + _SOFT))


def _swish(a: Variable) -> Variable:
    return a * (_ONE + pt.tanh(a))


def forward(arrays: Sequence[Any], inputs: Variable) -> Variable:
    """Apply each weight and bias in turn. Every activation is smooth, as NUTS needs."""
    activations = [None, _magnitude, _ramp, *[_swish] * len(arrays)]
    for activation, weight, bias in zip(activations, arrays[::2], arrays[1::2], strict=False):
        if inputs.type.shape[0] == 0:
            inputs = pt.as_tensor(bias)
        else:
            inputs = pt.dot(weight, activation(inputs) if activation else inputs) + bias
    return inputs
