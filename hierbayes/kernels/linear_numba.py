"""`Linear` inside a compiled graph. Importing this loads numba."""

from pathlib import Path
from typing import Any
from zlib import crc32

import numba
import numpy as np
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from hierbayes.kernels.linear import Linear


@register_funcify_default_op_cache_key(Linear)
def _funcify(op: Linear, **_: Any) -> Any:
    apply = op.apply

    def in_python(values: np.ndarray) -> np.ndarray:
        return apply(np.ascontiguousarray(values))

    @numba_njit
    def linear(values: Any) -> Any:
        with numba.objmode(result="float64[::1]"):
            result = in_python(values)
        return result

    return linear, crc32(Path(__file__).read_bytes())
