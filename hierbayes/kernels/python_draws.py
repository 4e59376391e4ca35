"""A random variable that is drawn by Python, under JAX too."""

from functools import cache
from typing import Any

import numpy as np
from pytensor.compile import optdb
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.tensor.random.op import RandomVariable


class PythonRV(RandomVariable):
    """Its ``rng_fn`` is its only form."""


@cache
def _teach_jax() -> None:
    import jax
    from pytensor.link.jax.dispatch.random import jax_sample_fn

    @jax_sample_fn.register(PythonRV)
    def sampler(op: PythonRV, node: Any) -> Any:
        core = node.outputs[1].type.shape[op.batch_ndim(node) :]

        def sample(key: Any, size: Any, dtype: str, *parameters: Any) -> Any:
            if size is None:
                pairs = zip(parameters, op.ndims_params, strict=True)
                size = np.broadcast_shapes(*(p.shape[: p.ndim - ndim] for p, ndim in pairs))
            size = tuple(map(int, size))

            def draw(seed: Any, *values: Any) -> np.ndarray:
                rng = np.random.default_rng(np.asarray(seed))
                return np.asarray(op.rng_fn(rng, *map(np.asarray, values), size), dtype)

            result = jax.ShapeDtypeStruct((*size, *core), dtype)
            return jax.pure_callback(draw, result, key, *parameters, vmap_method="sequential")

        return sample


@node_rewriter([PythonRV])
def _meet(graph: Any, node: Any) -> None:
    """Change nothing. JAX takes a second to import, so it is taught only once it compiles one."""
    _teach_jax()


optdb.register("hierbayes_python_draws", in2out(_meet), "jax", position=100)
