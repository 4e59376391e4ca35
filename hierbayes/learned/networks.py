"""The families of densities that are neural networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from hierbayes.distributions.gaussians import LOG_2PI
from hierbayes.kernels.tracing import by_columns
from hierbayes.learned.families import Member, log_sum
from hierbayes.learned.layers import Layer, forward, stack
from hierbayes.learned.training import Network

_HALF, _LOG_ROOT_2PI = np.float32(0.5), 0.5 * LOG_2PI
_LARGEST_FULL = 30


def _constant(value: float, like: Variable) -> np.ndarray:
    return np.array(value, like.dtype)


def _parts(outputs: Variable, sizes: Sequence[int], components: int) -> list[Variable]:
    """Split a layer's outputs into tensors of shape (component, size, column)."""
    pieces = pt.split(outputs, [components * size for size in sizes], n_splits=len(sizes), axis=0)
    columns = outputs.type.shape[1] or outputs.shape[1]
    return [p.reshape((components, n, columns)) for p, n in zip(pieces, sizes, strict=True)]


def _seen(residuals: Variable, context: Variable) -> Variable:
    """Return a masked network's inputs. A lone feature is never one, so columns can share them."""
    if residuals.type.shape[0] == 1 or context.type.shape[0] == 0:
        return context if residuals.type.shape[0] == 1 else residuals
    if context.type.shape[1] == 1:
        context = pt.broadcast_to(context, (context.type.shape[0], residuals.shape[1]))
    return pt.concatenate([residuals, context])


def _masked(
    network: Network, order: np.ndarray, given: int, each: int, rng: np.random.Generator
) -> list[Layer]:
    """Return layers with ``each`` outputs for every feature, which see only earlier features."""
    inputs = np.r_[order + 1 if len(order) > 1 else [], np.zeros(given)]
    return stack(inputs, np.tile(order, each), network.widths(len(order)), rng)


def _chosen(logits: Variable, gumbel: Variable, *values: Variable) -> list[Variable]:
    """Pick one component at random, and return its values."""
    bids = logits + gumbel
    return [pt.switch(pt.eq(bids, bids.max(axis=0)), v, 0.0).sum(axis=0) for v in values]


def _settled(
    step: Callable[..., list[Variable]],
    network: Network,
    member: Sequence[np.ndarray],
    context: np.ndarray,
    *noise: np.ndarray,
) -> np.ndarray:
    """Draw every feature from the same noise, again and again. Each pass settles one more."""
    residuals = np.zeros_like(noise[0])
    for _ in residuals:
        (residuals,) = by_columns(step, (network,), [residuals, context, *noise], member)
    return residuals


@dataclass(frozen=True, kw_only=True)
class Autoregressive(Network):
    """Each feature is a mixture of Gaussians, set by the features before it. It is the default.

    One network with MADE's masks gives all the mixtures at once. The other settings are those of
    `Network`.

    Examples
    --------
    >>> larger = Autoregressive(components=12, hidden=(128, 128, 128), networks=5)
    """

    components: int = 8

    def start(self, order: np.ndarray, given: int, rng: np.random.Generator) -> list[Layer]:
        layers = _masked(self, order, given, 3 * self.components, rng)
        _, means, sharpness = layers[-1].bias.reshape(3, self.components, -1)
        # Together they are close to a unit normal.
        means += np.linspace(-1.2, 1.2, self.components)[:, None] * (self.components > 1)
        sharpness += 0.45 * (self.components > 1)
        return layers

    def _mixtures(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Any:
        outputs = forward(member, _seen(residuals, context))
        return _parts(outputs, [residuals.type.shape[0]] * 3, self.components)

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        logits, means, sharpness = self._mixtures(member, residuals, context)
        z = (residuals - means) * pt.exp(sharpness)
        each = log_sum(logits + sharpness - _HALF * pt.sqr(z)) - log_sum(logits)
        return each.sum(axis=0) - _constant(each.type.shape[0] * _LOG_ROOT_2PI, each)

    def _step(self, *tensors: Variable) -> list[Variable]:
        residuals, context, normal, gumbel, *member = tensors
        logits, *rest = self._mixtures(member, residuals, context)
        mean, sharpness = _chosen(logits, gumbel, *rest)
        return [mean + normal * pt.exp(-sharpness)]

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        shape = size, context.shape[1]
        noise = rng.standard_normal(shape), rng.gumbel(size=(self.components, *shape))
        return _settled(Autoregressive._step, self, member, context, *noise)


@dataclass(frozen=True, kw_only=True)
class MixtureNetwork(Network):
    """A mixture of Gaussians with full covariances, all set by what is given (Bishop 1994).

    It models at most 30 features. The other settings are those of `Network`.
    """

    components: int = 8

    def start(self, order: np.ndarray, given: int, rng: np.random.Generator) -> list[Layer]:
        if (size := len(order)) > _LARGEST_FULL:
            raise ValueError(f"A MixtureNetwork models at most {_LARGEST_FULL} features: {size}.")
        outputs = np.zeros(self.components * (size + 1) ** 2, int)
        layers = stack(np.zeros(given), outputs, self.widths(size), rng)
        ends = self.components * np.array([1, 1 + size, 1 + 2 * size])
        _, means, sharpness, _ = np.split(layers[-1].bias, ends)
        means += rng.normal(0, 0.6, means.shape)
        sharpness += 0.2
        return layers

    def _mixture(self, member: Sequence[Any], size: int, context: Variable) -> Any:
        """Each root of a precision is exp(sharpness) on its diagonal, and the tilts below it."""
        sizes = [1, size, size, size**2]
        *parts, tilts = _parts(forward(member, context), sizes, self.components)
        tilts = tilts.reshape((self.components, size, size, tilts.type.shape[2] or tilts.shape[2]))
        return *parts, tilts * np.tri(size, k=-1, dtype=np.float32)[..., None]

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        logits, means, sharpness, tilts = self._mixture(member, residuals.type.shape[0], context)
        misses = residuals - means
        z = misses * pt.exp(sharpness) + (tilts * misses[:, None]).sum(axis=2)
        terms = logits[:, 0] + (sharpness - _HALF * pt.sqr(z)).sum(axis=1)
        norm = _constant(residuals.type.shape[0] * _LOG_ROOT_2PI, terms)
        return log_sum(terms) - log_sum(logits[:, 0]) - norm

    def _step(self, *tensors: Variable) -> list[Variable]:
        residuals, context, normal, gumbel, *member = tensors
        logits, means, sharpness, tilts = self._mixture(member, residuals.type.shape[0], context)
        pull = (tilts * (residuals - means)[:, None]).sum(axis=2)
        return _chosen(logits, gumbel, means + (normal - pull) * pt.exp(-sharpness))

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        count = context.shape[1]
        noise = rng.standard_normal((size, count)), rng.gumbel(size=(self.components, 1, count))
        return _settled(MixtureNetwork._step, self, member, context, *noise)


@dataclass(frozen=True, kw_only=True)
class Flow(Network):
    """A masked autoregressive flow (Papamakarios, Pavlakou & Murray 2017).

    Each of its ``transforms`` shifts and scales every feature by the ones before it, in turn
    forwards and backwards. With one feature it is therefore a Gaussian. The other settings are
    those of `Network`, but by default there are two hidden layers.
    """

    transforms: int = 5

    def widths(self, size: int) -> tuple[int, ...]:
        return self.hidden or super().widths(size)[:2]

    def start(self, order: np.ndarray, given: int, rng: np.random.Generator) -> list[Layer]:
        orders = (order.max() - order if i % 2 else order for i in range(self.transforms))
        return [layer for order in orders for layer in _masked(self, order, given, 2, rng)]

    def _each(self, member: Sequence[Any]) -> list[Sequence[Any]]:
        step = len(member) // self.transforms
        return [member[i : i + step] for i in range(0, len(member), step)]

    def _affine(self, arrays: Sequence[Any], values: Variable, context: Variable) -> Any:
        outputs = forward(arrays, _seen(values, context))
        shift, sharpness = (part[0] for part in _parts(outputs, [values.type.shape[0]] * 2, 1))
        # Unbounded scales would feed on each other from one transform to the next.
        return shift, np.float32(4) * pt.tanh(np.float32(0.25) * sharpness)

    def logp(self, member: Sequence[Any], residuals: Variable, context: Variable) -> Variable:
        total = _constant(-_LOG_ROOT_2PI, residuals)
        for arrays in self._each(member):
            shift, sharpness = self._affine(arrays, residuals, context)
            residuals, total = (residuals - shift) * pt.exp(sharpness), total + sharpness
        return (total - _HALF * pt.sqr(residuals)).sum(axis=0)

    def _step(self, *tensors: Variable) -> list[Variable]:
        values, context, later, *arrays = tensors
        shift, sharpness = self._affine(arrays, values, context)
        return [shift + later * pt.exp(-sharpness)]

    def draw(
        self, member: Member, size: int, context: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        values = rng.standard_normal((size, context.shape[1]))
        for arrays in reversed(self._each(member)):
            values = _settled(Flow._step, self, arrays, context, values)
        return values
