"""A square root of a covariance that is diagonal but for a few dense blocks."""

from itertools import pairwise

import numpy as np

_PANEL = 400


class BlockFrame:
    """It starts as the identity, and multiplies vectors from either side as a matrix would."""

    ndim = 2
    __array_ufunc__ = None

    def __init__(self, size: int) -> None:
        self._diagonal = np.ones(size)
        self._panels: list[tuple[slice | np.ndarray, slice | np.ndarray, np.ndarray]] = []

    def put(self, index: np.ndarray, frame: np.ndarray) -> None:
        """Set the frame of these places: a matrix, or a vector that stands for a diagonal one."""
        self._diagonal[index] = frame if frame.ndim == 1 else 0
        if frame.ndim == 2:
            self._panels.append((index, index, frame))

    def put_triangle(self, start: int, upper: np.ndarray) -> None:
        """Set the frame of the places from ``start`` to a large upper triangular matrix.

        Reading it is most of the cost, so it is kept in single precision and without most of its
        zeros. Any frame gives the right posterior.
        """
        end = start + len(upper)
        self._diagonal[start:end] = 0
        for a, b in pairwise([*range(0, len(upper), _PANEL), len(upper)]):
            panel = np.ascontiguousarray(upper[a:b, a:], np.float32)
            self._panels.append((slice(start + a, start + b), slice(start + a, end), panel))

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        result = self._diagonal * values
        for rows, columns, panel in self._panels:
            result[rows] += panel @ values[columns].astype(panel.dtype)
        return result

    def __rmatmul__(self, values: np.ndarray) -> np.ndarray:
        result = self._diagonal * values
        for rows, columns, panel in self._panels:
            result[columns] += values[rows].astype(panel.dtype) @ panel
        return result
