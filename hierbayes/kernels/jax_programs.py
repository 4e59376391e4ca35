"""Run a program with JAX, and so on a GPU if there is one, when that is PyTensor's mode."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache
from pytensor.compile.mode import JAX, get_default_mode
from pytensor.graph.basic import Variable
from pytensor.graph.replace import clone_replace
from pytensor.link.jax.linker import JAXLinker

type Function = Callable[..., Sequence[np.ndarray]]

_BATCH_ELEMENTS, _LARGEST_BATCH = 2**22, 256


def is_jax_mode() -> bool:
    """Whether the user has asked PyTensor for JAX."""
    return isinstance(get_default_mode().linker, JAXLinker)


def on_jax(
    inputs: list[Variable], outputs: list[Variable], data: list[Variable], batched: bool
) -> Callable[[list[Any]], Function]:
    """Return what binds a graph to its data. JAX compiles it again for each shape of those."""
    import jax

    made: LRUCache = LRUCache(maxsize=8)

    def bind(values: list[Any]) -> Function:
        # JAX must know whatever sets a shape or a slice.
        known = [v.dtype.kind in "iu" and v.size <= 8 for v in values]
        pairs = list(zip(values, known, strict=True))
        key = tuple((v.shape, is_known and v.tobytes()) for v, is_known in pairs)
        if key not in made:
            made[key] = _compiled(inputs, outputs, data, pairs, batched)
        function, arrays = made[key], [jax.device_put(v) for v, is_known in pairs if not is_known]

        def run(*given: Any) -> list[np.ndarray]:
            return [np.array(result) for result in function(given, arrays)]

        largest = max((v.size for v in values), default=1)
        step = int(np.clip(_BATCH_ELEMENTS // max(largest, 1), 1, _LARGEST_BATCH))
        return (lambda *batches: _in_steps(run, batches, step)) if batched else run

    return bind


def _compiled(
    inputs: list[Variable],
    outputs: list[Variable],
    data: list[Variable],
    values: list[tuple[np.ndarray, bool]],
    batched: bool,
) -> Any:
    import jax

    fixed = [
        pt.constant(value) if is_known else pt.tensor(dtype=value.dtype, shape=value.shape)
        for value, is_known in values
    ]
    pairs = zip(data, fixed, strict=True)
    outputs = clone_replace(outputs, {old: old.type.filter_variable(new) for old, new in pairs})
    free = [new for new, (_, is_known) in zip(fixed, values, strict=True) if not is_known]
    mode = JAX.excluding("local_greedy_distributor")
    single = pytensor.function([*inputs, *free], outputs, mode, on_unused_input="ignore").vm.jit_fn

    def function(given: Any, arrays: Any) -> Any:
        return single(*given, *arrays)

    return jax.jit(jax.vmap(function, (0, None)) if batched else function)


def _in_steps(run: Function, batches: Sequence[np.ndarray], step: int) -> list[np.ndarray]:
    """Pad a batch to whole steps, because each new length would be compiled afresh."""
    count = len(batches[0])
    rows = np.minimum(np.arange(-(-count // step) * step), count - 1).reshape(-1, step)
    pieces = [run(*(batch[chosen] for batch in batches)) for chosen in rows]
    return [np.concatenate(column)[:count] for column in zip(*pieces, strict=True)]
