"""The compiled loop behind `RowSum`.

A scalar ``log`` would cost ten times the rest of a row and stop the loop from being vectorised.
So a sum of logs is taken as one log of a product. Each factor is split into its binary exponent,
which is added up, and its mantissa in [1, 2), which is multiplied: no choice of units overflows.
"""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

import numba
import numpy as np
import pytensor.scalar as ps
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key, numba_njit

# A product of 1,000 mantissas stays below 2¹⁰²³, and 1,000 rows of a few columns fit in L1 cache.
_SOURCE = """
def loop(parameters, {columns}):
    total = np.zeros(len(parameters))
    for start in range(0, len(c0), 768):
        {blocks} = {sliced}
        for b in range(len(parameters)):
            {names} = {values}
            plain = 0.0
            {begin}
            for i in range(len(b0)):
                f = {call}
                plain += f[0]
                {accumulate}
            if {ordinary}:
                total[b] += plain {finish}
            else:
                for i in range(len(b0)):
                    f = {call}
                    total[b] += f[0] {direct}
    return total
"""
_BEGIN = "product{k} = 1.0; exponent{k} = np.uint64(0); worst{k} = np.uint64(0)"
_ACCUMULATE = (
    "bits = np.float64(f[{k}]).view(np.uint64); exponent{k} += bits >> SHIFT; "
    "product{k} *= np.uint64(bits & MANTISSA | ONE).view(np.float64); "
    "worst{k} = max(worst{k}, bits - SMALLEST)"
)
# Zero, subnormal, negative and non-finite factors all fall outside this range of bit patterns.
_ORDINARY = "worst{k} < RANGE"
_FINISH = "+ {weight!r} * (np.log(product{k}) + LOG2 * (np.int64(exponent{k}) - 1023 * len(b0)))"
_DIRECT = "+ {weight!r} * np.log(f[{k}])"
_CONSTANTS = {
    "SHIFT": np.uint64(52),
    "MANTISSA": np.uint64(2**52 - 1),
    "ONE": np.uint64(1023 << 52),
    "SMALLEST": np.uint64(1 << 52),
    "RANGE": np.uint64(2046 << 52),
    "LOG2": np.log(2.0),
}


@cache
def row_loop(row: ps.Composite, weights: tuple[float, ...], parameters: int) -> Callable[..., Any]:
    """Compile, or load from PyTensor's disk cache, the loop for one per-row expression."""
    names = [f"p{j}" for j in range(parameters)]
    columns = range(row.nin - parameters)
    call = f"row({', '.join([*names, *(f'b{j}[i]' for j in columns)])})"

    def per_log(template: str, joiner: str) -> str:
        return joiner.join(template.format(k=k, weight=w) for k, w in enumerate(weights, 1))

    source = _SOURCE.format(
        columns=", ".join(f"c{j}" for j in columns),
        blocks=", ".join(f"b{j}" for j in columns),
        sliced=", ".join(f"c{j}[start : start + 768]" for j in columns),
        names=", ".join(names),
        values=", ".join(f"parameters[b, {j}]" for j in range(parameters)),
        call=call if weights else f"({call},)",
        begin=per_log(_BEGIN, "; "),
        accumulate=per_log(_ACCUMULATE, "; "),
        ordinary=per_log(_ORDINARY, " and ") or "True",
        finish=per_log(_FINISH, " "),
        direct=per_log(_DIRECT, " "),
    )
    node = row.make_node(*(variable.type() for variable in row.inputs))
    function, key = numba_funcify_and_cache_key(row, node=node)
    if key is not None:
        key = sha256(f"{key}{source}{_CONSTANTS}{numba.__version__}".encode()).hexdigest()
    # numba reloads a cached function into the module that its globals name.
    scope = {"__name__": __name__, "np": np, "row": function, **_CONSTANTS}
    loop = compile_numba_function_src(source, "loop", scope, cache_key=key)
    return numba_njit(loop, final_function=True, cache=bool(key), nogil=True, error_model="numpy")
