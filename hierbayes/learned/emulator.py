"""A fast, differentiable stand-in for a slow function."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from cachetools import LRUCache
from pytensor.graph.basic import Variable

from hierbayes.data.columns import plain
from hierbayes.data.files import PathLike, read_arrays, write_arrays
from hierbayes.distributions.typical import typical
from hierbayes.kernels.calls import Layout, arguments_of, call, packed, unpacked
from hierbayes.learned.features import is_symbolic
from hierbayes.learned.polynomial import Polynomial, fit_polynomial

FORMAT_VERSION = 1


class Emulator:
    """Wrap a slow, smooth function from numbers to an array, such as one that calls CAMB.

    Call it as you would the function, with numbers or with a model's variables. Either way it
    stands for the exact function. `sample` alone replaces it by a polynomial, which it moves to
    the posterior, and checks there against fresh calls. If the posterior leaves the region of
    training, or the log density is out by more than 0.1 rms, it refits and samples afresh.

    It keeps its training, so a second model with a posterior nearby needs only the check.

    Attributes
    ----------
    calls
        How often it has called the function.

    Examples
    --------
    >>> import pymc as pm
    >>> import hierbayes as hb
    >>> decay = Emulator(lambda rate: np.exp(-float(rate) * np.arange(4)))
    >>> data, priors = [1.0, 0.5, 0.25, 0.125], {"rate": pm.Uniform.dist(0, 3)}
    >>> fit = hb.sample(hb.gaussian(data, mean=decay, err=0.01, priors=priors), seed=1)
    >>> round(float(fit.posterior["rate"].mean()), 2), decay.calls < 100
    (0.69, True)
    """

    # How often any was called, by which a builder tells that one is hidden in plain Python.
    uses = 0

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.calls, self.is_checked = function, 0, False
        self.__signature__ = arguments_of(function)
        self._layout: Layout | None = None
        self._shape: tuple[int, ...] | None = None
        self._polynomial: Polynomial | None = None
        self._recent: LRUCache = LRUCache(maxsize=32)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        values = self._named(arguments, named)
        Emulator.uses += 1
        if not is_symbolic(values):
            return self._exact(**values)
        tensors = self._tensors(values)
        if self._shape is None:
            self._exact(**{name: typical(value)[()] for name, value in tensors.items()})
        return call(self._exact, tensors, self._shape or (), self)

    def approximate(self, *arguments: Any, **named: Any) -> Any:
        """Return the polynomial's value, unchecked, for numbers or for PyTensor variables."""
        values = self._named(arguments, named)
        result = self.graph(packed(self._tensors(values)))
        return result if is_symbolic(values) else typical(result)

    def _named(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
        # Binding refuses a surplus or repeated argument, which would otherwise be dropped.
        self.__signature__.bind_partial(*arguments, **named)
        positional = dict(zip(self.__signature__.parameters, arguments, strict=False))
        return dict(sorted((positional | named).items()))

    def _tensors(self, values: dict[str, Any]) -> dict[str, Variable]:
        tensors = {name: pt.as_tensor(value).astype("float64") for name, value in values.items()}
        for name, value in tensors.items():
            if None in value.type.shape:
                tensors[name] = pt.specify_shape(value, typical(value).shape)
        layout = tuple((name, value.type.shape) for name, value in tensors.items())
        if self._layout not in (None, layout):
            raise ValueError(
                f"This Emulator takes {dict(self._layout or ())} by shape, not {dict(layout)}. "
                "Make another for other arguments."
            )
        self._layout = layout
        return tensors

    def _exact(self, **values: Any) -> np.ndarray:
        key = tuple((n, np.shape(v), np.asarray(v, float).tobytes()) for n, v in values.items())
        if key not in self._recent:
            self.calls += 1
            self._recent[key] = np.array(plain(self.function(**values), "Emulator"), float)
            self._shape = self._recent[key].shape
        return self._recent[key].copy()

    def _trained(self) -> Polynomial:
        if self._polynomial is None:
            raise ValueError("This Emulator is not trained yet. hb.sample trains it.")
        return self._polynomial

    @property
    def degree(self) -> int:
        """The degree of its polynomial, or 0 before any training."""
        return 0 if self._polynomial is None else self._polynomial.degree

    def graph(self, inputs: Variable) -> Variable:
        """Return the polynomial of the flat vector of arguments."""
        return self._trained().graph(inputs).reshape(self._shape)

    def covers(self, inputs: np.ndarray) -> bool:
        """Whether these rows of arguments are in its region of training."""
        return self._polynomial is not None and self._polynomial.covers(inputs)

    def refit(self, inputs: np.ndarray, degree: int) -> None:
        """Train over the region that these rows of arguments fill, by calls at a few of them."""
        errors: list[Exception] = []

        def attempt(row: np.ndarray) -> np.ndarray | None:
            try:
                value = self._exact(**unpacked(row, self._layout or ()))
            except Exception as error:
                errors.append(error)
                return None
            return value.ravel() if np.isfinite(value).all() else None

        if (found := fit_polynomial(attempt, inputs, degree)) is None:
            raise ValueError(
                "The emulated function failed, or was not finite, at most points of its training. "
                "It is given floats. Narrow the priors to where it works, or give start=."
            ) from (errors[-1] if errors else None)
        self._polynomial, self.is_checked = found, False

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write its training as a NumPy ``.npz`` file. The function is not stored."""
        about = {"format_version": FORMAT_VERSION, "layout": self._layout, "shape": self._shape}
        write_arrays(path, about, self._trained()._asdict(), overwrite=overwrite)

    @classmethod
    def load(cls, path: PathLike, function: Callable[..., Any]) -> Self:
        """Read a saved training. No code in the file is run.

        `sample` checks it against ``function`` as usual, so a stale file costs only time.
        """
        about, arrays = read_arrays(path, "Emulator", "layout", FORMAT_VERSION)
        emulator = cls(function)
        emulator._polynomial = Polynomial(*(arrays[name] for name in Polynomial._fields))
        emulator._layout = tuple((name, tuple(shape)) for name, shape in about["layout"])
        emulator._shape = tuple(about["shape"])
        return emulator
