"""Run chains here, on threads, or on a user's executor, with the same draws each way."""

import threading
import warnings
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import cloudpickle
from threadpoolctl import ThreadpoolController

from hierbayes.kernels.threads import cores, sharing
from hierbayes.sampling.chains import Chain, Tick
from hierbayes.sampling.progress import progress


def one_blas_thread() -> AbstractContextManager[Any]:
    """Stop BLAS from splitting sums between cores, which would change their rounding."""
    return _blas().limit(limits=1, user_api="blas")


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (it brings a BLAS of its own)

    return ThreadpoolController()


def extend(chains: list[Chain], draws: int, executor: Executor | None, label: str) -> None:
    """Bring every chain to this length, in place. After Ctrl-C they hold what was finished."""
    total = sum(chain.tune + draws - len(chain.positions) for chain in chains)
    with progress(label, total) as tick:
        if executor is not None:
            _elsewhere(chains, draws, executor, tick)
        elif chains[0].parallel and cores() > 1:
            _on_threads(chains, draws, tick)
        else:
            for chain in chains:
                chain.extend_to(draws, tick)


def _on_threads(chains: list[Chain], draws: int, tick: Tick) -> None:
    stop = threading.Event()

    def tick_or_stop(count: int) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        tick(count)

    with sharing(min(len(chains), cores())), ThreadPoolExecutor(cores()) as pool:
        futures = [pool.submit(chain.extend_to, draws, tick_or_stop) for chain in chains]
        try:
            for future in futures:
                future.result()
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _elsewhere(chains: list[Chain], draws: int, executor: Executor, tick: Tick) -> None:
    # Plain pickle, which process pools use, cannot carry a PyMC model.
    futures: list[Future[bytes]] = []
    try:
        futures += (executor.submit(_extend_pickled, cloudpickle.dumps(c), draws) for c in chains)
        for i, future in enumerate(futures):
            before = len(chains[i].positions)
            chains[i] = cloudpickle.loads(future.result())
            tick(len(chains[i].positions) - before)
    except BrokenExecutor:
        warnings.warn(
            "A worker died and broke the executor. The chains will run here.", stacklevel=2
        )
        for chain in (chain for chain in chains if chain.length < draws):
            chain.extend_to(draws, tick)
    finally:
        for future in futures:
            future.cancel()


def _extend_pickled(pickled: bytes, draws: int) -> bytes:
    chain = cloudpickle.loads(pickled)
    with one_blas_thread():
        chain.extend_to(draws, lambda _: None)
    return cloudpickle.dumps(chain)
