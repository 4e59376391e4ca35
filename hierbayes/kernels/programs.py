"""Functions made from graphs: built once for a structure, then bound to any data."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile import SharedVariable
from pytensor.compile.mode import NUMBA, Mode
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace, vectorize_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.link.numba.linker import NumbaLinker
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.rewriting.basic import local_tensor_scalar_tensor
from pytensor.tensor.rewriting.math import local_pow_specialize
from pytensor.xtensor.type import XTensorType

import hierbayes.kernels.batch_rules  # noqa: F401
from hierbayes.kernels.calls import Call
from hierbayes.kernels.fusion import fuse_row_sums
from hierbayes.kernels.interpreter import Interpreter
from hierbayes.kernels.jax_programs import on_jax
from hierbayes.kernels.signature import calls_python, signature
from hierbayes.kernels.small_graphs import SmallFunction

type Function = Callable[..., Sequence[np.ndarray]]

_built: LRUCache = LRUCache(maxsize=256)
_BATCH_ELEMENTS = 2**18


@dataclass(frozen=True)
class Program:
    """A graph in two parts: what depends on the data alone runs once, in `bind`."""

    prepare: Function
    run: Callable[..., Function]

    def bind(self, data: Sequence[Any]) -> Function:
        """Return the function of the program's inputs for these values of its data."""
        # One memory layout, so that numba compiles one version.
        fixed = [
            value if hasattr(value, "nnz") else np.require(value, requirements=["C", "W"])
            for value in self.prepare(*data)
        ]
        return self.run(fixed)


def _bound(function: Function, fixed: list[Any]) -> Function:
    return lambda *inputs: function(*inputs, *fixed)


def interpret(
    inputs: Sequence[Variable], outputs: Sequence[Variable], data: Sequence[Variable]
) -> Program:
    """Make a program for a graph that runs too seldom to repay rewriting or compiling."""
    prepare, fixed, inputs, outputs = _hoist(inputs, outputs, data)
    return Program(prepare, partial(_bound, _interpreter([*inputs, *fixed], outputs)))


def program(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    data: Sequence[Variable],
    *,
    order: int = 0,
    batched: bool = False,
    as_is: bool = False,
    compiled: bool = True,
) -> Program:
    """Make a fast program, or find the one made earlier for the same structure.

    Parameters
    ----------
    inputs, outputs, data
        The graph. ``data`` are the variables whose values `Program.bind` is given.
    order
        1 adds the gradient of the one output by the one input. 2 also adds an input, and the
        product of the Hessian with it.
    batched
        Give every input and output a leading batch axis. Batches run on NumPy. Single points
        are compiled, unless the graph calls Python.
    as_is
        Leave out the rewrites that stabilise a graph, which are slow on a large one.
    compiled
        If false, single points run on NumPy too.
    """
    prepare, fixed, inputs, outputs = _hoist(inputs, outputs, data)
    key = signature(outputs, [*inputs, *fixed])[0], len(inputs), order, batched, as_is, compiled
    if key not in _built:
        inputs, outputs = (
            (inputs, outputs) if as_is else _rewritten(inputs, outputs, fixed, order, batched)
        )
        is_compiled = compiled and not any(calls_python(node.op) for node in toposort(outputs))
        if order and not (batched or is_compiled):
            outputs = _tidied(outputs)
        # Fusing adds work on the data alone.
        arrange, fixed, inputs, outputs = _hoist(inputs, outputs, fixed, constants=False)
        if batched:
            run = partial(_bound, _batch(inputs, outputs, fixed))
        elif is_compiled:
            run = _point(inputs, outputs, fixed, order)
        else:
            run = partial(_bound, _interpreter([*inputs, *fixed], outputs))
        _built[key] = Program(arrange, run)
    fast = _built[key]
    return Program(lambda *values: fast.prepare(*prepare(*values)), fast.run)


def jax_program(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    data: Sequence[Variable],
    *,
    order: int,
    batched: bool,
) -> Program:
    """Make the same `program` with JAX, unless the graph calls Python."""
    if any(calls_python(node.op) for node in toposort(outputs)):
        return program(inputs, outputs, data, order=order, batched=batched)
    prepare, fixed, inputs, outputs = _hoist(inputs, outputs, data)
    outputs = list(rewrite_pregrad(_without_checks(outputs)))
    inputs, outputs = _differentiated(inputs, outputs, order)
    return Program(prepare, on_jax(inputs, _without_checks(outputs), fixed, batched))


def _rewritten(
    inputs: list[Variable], outputs: list[Variable], data: list[Variable], order: int, batched: bool
) -> tuple[list[Variable], list[Variable]]:
    fuse = partial(fuse_row_sums, data=set(data), with_gradient=order > 0)
    outputs = _without_checks(outputs)
    outputs = list(rewrite_pregrad(fuse(outputs, marked=True) if order < 2 else outputs))
    if batched and not any(map(_loops_in_python, toposort(outputs))):
        outputs = fuse(_without_checks(outputs), marked=False)
    return _differentiated(inputs, outputs, order)


def _differentiated(
    inputs: list[Variable], outputs: list[Variable], order: int
) -> tuple[list[Variable], list[Variable]]:
    if order:
        outputs += [pt.grad(outputs[0], inputs[0], disconnected_inputs="ignore")]
    if order > 1:
        inputs = [*inputs, direction := inputs[0].type()]
        outputs += [
            pt.grad((outputs[1] * direction).sum(), inputs[0], disconnected_inputs="ignore")
        ]
    return inputs, outputs


def _tidied(outputs: list[Variable]) -> list[Variable]:
    """Simplify a gradient that will run on NumPy, where every node has its cost."""
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    return rewrite_graph(
        graph, include=["canonicalize"], exclude=["local_greedy_distributor"]
    ).outputs


def _interpreter(inputs: list[Variable], outputs: list[Variable]) -> Interpreter:
    return Interpreter(inputs, _without_checks(outputs))


def _without_checks(outputs: list[Variable]) -> list[Variable]:
    """Make an invalid parameter give a density of zero, rather than an exception."""
    graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
    in2out(local_check_parameter_to_ninf_switch).rewrite(graph)
    # These two are the only ones of PyTensor's later rewrites that NumPy gains much from.
    in2out(local_tensor_scalar_tensor, local_pow_specialize).rewrite(graph)
    return graph.outputs


def _hoist(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    data: Sequence[Variable],
    *,
    constants: bool = True,
) -> tuple[Function, list[Variable], list[Variable], list[Variable]]:
    """Split off all that does not depend on ``inputs``, leaving placeholders in a fresh graph."""
    if any(isinstance(v.type, XTensorType) for v in ancestors(outputs)):
        graph = FunctionGraph(outputs=outputs, clone=True, copy_inputs=False)
        outputs = rewrite_graph(graph, include=["lower_xtensor"]).outputs
    nodes = list(toposort(outputs, blockers=[*inputs, *data]))
    varying = set(inputs)
    # PyMC clones shared variables, and a user's logp can close over some that are not in `data`.
    places = {getattr(variable, "container", None): i for i, variable in enumerate(data)}
    shared = [
        variable
        for variable in graph_inputs(outputs, blockers=[*inputs, *data])
        if isinstance(variable, SharedVariable) and variable not in {*inputs, *data}
    ]
    if any(isinstance(variable.type, RandomType) for variable in shared):
        raise ValueError(
            "The model's density or a Deterministic is itself random. pm.Simulator, pm.Minibatch "
            "and .dist() used as a value cannot be sampled here."
        )
    loaded = {*data, *shared}

    def holds_data(variable: Variable) -> bool:
        if (
            constants
            and isinstance(variable, Constant)
            and isinstance(variable.type, pt.TensorType)
        ):
            # Short integer constants are shapes and axes, which rewrites need to see.
            return variable.data.size > (1 if variable.dtype.startswith("float") else 8)
        return variable in loaded

    for node in nodes:
        is_tensor = all(isinstance(v.type, pt.TensorType) for v in node.outputs)
        if varying.intersection(node.inputs):
            varying.update(node.outputs)
        elif any(map(holds_data, node.inputs)):
            (loaded if is_tensor else varying).update(node.outputs)
    used = [v for node in nodes if node.outputs[0] in varying for v in node.inputs]
    frontier = list(dict.fromkeys(filter(holds_data, [*used, *outputs])))
    fresh = {variable: variable.type() for variable in [*inputs, *frontier]}
    compute = Interpreter([*data, *shared], frontier)

    def prepare(*values: Any) -> list[Any]:
        found = (
            values[places[v.container]] if v.container in places else v.get_value() for v in shared
        )
        return compute(*values, *found)

    return (
        prepare,
        [fresh[variable] for variable in frontier],
        [fresh[variable] for variable in inputs],
        clone_replace(list(outputs), fresh),
    )


class _ReleasesGil(NumbaLinker):
    def jit_compile(self, function_and_key: tuple[Any, str | None]) -> Any:
        from pytensor.link.numba.dispatch.basic import numba_njit

        function, key = function_and_key
        return numba_njit(function.py_func, final_function=True, cache=bool(key), nogil=True)


def _point(
    inputs: list[Variable], outputs: list[Variable], fixed: list[Variable], order: int
) -> Any:
    """Return what binds a function of single points: from a tape if it can be, or else by numba."""
    compiled = cache(lambda: _single(inputs, outputs, fixed))

    made: deque[SmallFunction] = deque(maxlen=8)

    def bind(values: list[Any]) -> Function:
        data = dict(zip(fixed, values, strict=True))
        if found := next((function for function in list(made) if function.fits(data)), None):
            return found.bind(data)
        if len(inputs) == 1 and len(outputs) == 1 + order:
            with suppress(NotImplementedError):
                output = _without_checks(outputs[:1])[0]
                made.append(found := SmallFunction(inputs[0], output, data, order > 0))
                return found.bind(data)
        return _bound(compiled(), values)

    return bind


def _single(inputs: list[Variable], outputs: list[Variable], fixed: list[Variable]) -> Function:
    if any(calls_python(node.op) for node in toposort(outputs)):
        return _interpreter([*inputs, *fixed], outputs)
    import hierbayes.kernels.row_sum_numba  # noqa: F401

    rewrites = NUMBA.provided_optimizer.including("local_check_parameter_to_ninf_switch")
    # This one searches for cancellations, and can take minutes on a gradient.
    rewrites = rewrites.excluding("local_greedy_distributor")
    mode = Mode(_ReleasesGil(), rewrites)
    # With fastmath, code fresh from the compiler rounds differently from code out of its cache.
    with pytensor.config.change_flags(numba__fastmath=False):
        compiled = pytensor.function([*inputs, *fixed], outputs, mode, on_unused_input="ignore")
    return compiled.vm.jit_fn


def _loops_in_python(node: Apply) -> bool:
    """Whether NumPy would go through this node an element at a time, and so gain nothing."""
    if isinstance(node.op, Blockwise) and node.op.gufunc_spec is None:
        batch = node.outputs[0].type.shape[: node.op.batch_ndim(node)]
        if any(length != 1 for length in batch):
            return True
    return isinstance(node.op, Scan) or (calls_python(node.op) and not isinstance(node.op, Call))


def _batch(inputs: list[Variable], outputs: list[Variable], fixed: list[Variable]) -> Function:
    count = len(inputs)
    if any(map(_loops_in_python, toposort(outputs))):
        single = _single(inputs, outputs, fixed)

        def one_by_one(*values: Any) -> list[np.ndarray]:
            points = zip(*values[:count], strict=True)
            results = [single(*map(np.array, point), *values[count:]) for point in points]
            return [np.array(column) for column in zip(*results, strict=True)]

        return one_by_one

    batches = [pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in inputs]
    vectorised = vectorize_graph(_without_checks(outputs), dict(zip(inputs, batches, strict=True)))
    spread = [
        new if new.ndim > old.ndim else pt.broadcast_to(new, (batches[0].shape[0], *new.shape))
        for old, new in zip(outputs, vectorised, strict=True)
    ]
    run = Interpreter([*batches, *fixed], spread)
    steps: LRUCache = LRUCache(maxsize=16)

    def in_pieces(*values: Any) -> list[np.ndarray]:
        def piece(start: int, stop: int, **options: Any) -> list[np.ndarray]:
            return run(*(value[start:stop] for value in values[:count]), *values[count:], **options)

        shapes = *(v.shape[1:] for v in values[:count]), *(v.shape for v in values[count:])
        if shapes not in steps:
            # The largest array that one point needs sets how many points fit in the cache.
            sizes, data = [1], [v for v in values[count:] if isinstance(v, np.ndarray)]

            def watch(value: Any) -> None:
                if isinstance(value, np.ndarray) and not any(
                    np.may_share_memory(value, v) for v in data
                ):
                    sizes.append(value.size)

            piece(0, 1, watch=watch)
            steps[shapes] = max(1, _BATCH_ELEMENTS // max(sizes))
        step = steps[shapes]
        pieces = [piece(start, start + step) for start in range(0, len(values[0]), step)]
        return [np.concatenate(column) for column in zip(*pieces, strict=True)]

    return in_pieces
