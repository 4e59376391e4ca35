"""`RowSum` inside a compiled graph. Importing this loads numba."""

from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from hierbayes.kernels.row_sum import RowSum


@intrinsic
def _call(context: Any, address: Any, b: Any, c: Any, d: Any, e: Any, f: Any, g: Any) -> Any:
    """Call a `RowLoop`. Its address is an argument, so the disk cache holds for every loop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 6)
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), arguments[1:])

    return types.void(*[types.int64] * 7), generate


@register_funcify_default_op_cache_key(RowSum)
def _funcify(op: RowSum, **_: Any) -> Any:
    size = op.outputs

    @numba_njit
    def row_sum(address: Any, segments: Any, blocks: Any, *parameters: Any) -> Any:
        point = np.concatenate(parameters)
        # One array holds the results and then the point, which keeps both alive over the call.
        memory = np.zeros(size + len(point))
        for i in range(len(point)):
            memory[size + i] = point[i]
        data, start = (segments.ctypes.data, blocks.ctypes.data), memory.ctypes.data
        _call(address.item(), 1, len(segments), data[0], data[1], start + 8 * size, start)
        return memory[:size]

    return row_sum, crc32(Path(__file__).read_bytes())
