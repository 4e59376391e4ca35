"""Run many independent jobs, here or on an executor, saving them as they finish."""

import json
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, as_completed
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import cloudpickle
import numpy as np
import xarray as xr

from hierbayes.data.files import PathLike, replacing
from hierbayes.sampling.executors import one_blas_thread
from hierbayes.sampling.interrupts import plain_ctrl_c
from hierbayes.sampling.progress import progress
from hierbayes.sampling.seeds import chosen_seed

FORMAT_VERSION = 1
_MOST_PIECES = 500

# It takes some items' numbers and a generator for each, and returns their results.
type Job = Callable[[range, list[np.random.Generator]], xr.DataTree]

_unpickled = threading.local()


@dataclass
class Batch:
    """Items are grouped into pieces, and seeded, in a way that no executor can change.

    ``identity`` is text that changes when the job does, so that a checkpoint is not misread.
    """

    label: str
    job: Job
    count: int
    seed: int | None
    identity: str = ""

    def run(
        self, executor: Executor | None, checkpoint: PathLike | None = None
    ) -> list[xr.DataTree]:
        """Return the pieces' results, in order."""
        folder = None if checkpoint is None else Path(checkpoint)
        identity = f"{self.label} {self.count} {self.identity}"
        self.seed = seed = open_checkpoint(folder, identity, self.seed)
        size = -(-self.count // _MOST_PIECES)
        pieces = [range(i, min(i + size, self.count)) for i in range(0, self.count, size)]
        paths = {piece: folder / f"{piece.start}.nc" for piece in pieces} if folder else {}
        done = {p: xr.load_datatree(f, engine="h5netcdf") for p, f in paths.items() if f.exists()}
        with progress(self.label, self.count - sum(map(len, done))) as tick:
            for piece, result in self._results(
                [p for p in pieces if p not in done], seed, executor
            ):
                if folder:
                    with replacing(paths[piece]) as partial:
                        result.to_netcdf(partial, engine="h5netcdf")
                done[piece] = result
                tick(len(piece))
        return [done[piece] for piece in pieces]

    def _results(
        self, pieces: list[range], seed: int, executor: Executor | None
    ) -> Iterator[tuple[range, xr.DataTree]]:
        left = dict.fromkeys(pieces)
        if executor is not None:
            # Plain pickle, which process pools use, cannot carry a PyMC model or a lambda.
            job, futures, failures = cloudpickle.dumps(self.job), {}, []
            try:
                for piece in pieces:
                    futures[executor.submit(_run_pickled, job, piece, seed)] = piece
            except BrokenExecutor:
                pass
            try:
                for future in as_completed(futures):
                    if (failure := future.exception()) is None:
                        del left[futures[future]]
                        yield futures[future], future.result()
                    elif not isinstance(failure, BrokenExecutor):
                        # The others are still worth saving.
                        failures.append(failure)
            finally:
                for future in futures:
                    future.cancel()
            if failures:
                raise failures[0]
            if left:
                message = f"A worker died and broke the executor. {len(left)} pieces will run here."
                warnings.warn(message, stacklevel=4)
        for piece in left:
            yield piece, _run(self.job, piece, seed)


def open_checkpoint(folder: Path | None, identity: str, seed: int | None) -> int:
    """Start a checkpoint, or make sure that it is this job's. Return the seed to use."""
    if folder is None:
        return chosen_seed(seed)
    manifest, job = folder / "batch.json", sha256(identity.encode()).hexdigest()
    if not manifest.exists():
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.glob("*.nc")):
            raise ValueError(f"checkpoint: {folder} holds other .nc files. Give a new folder.")
        about = {"format_version": FORMAT_VERSION, "job": job, "seed": chosen_seed(seed)}
        with replacing(manifest) as partial:
            partial.write_text(json.dumps(about))
    about = json.loads(manifest.read_text())
    if about["format_version"] > FORMAT_VERSION:
        raise ValueError(f"{folder} was saved by a newer hierbayes. Upgrade to read it.")
    if about["job"] != job or seed not in (None, about["seed"]):
        raise ValueError(
            f"checkpoint: {folder} is of another batch: the job, its size or its seed differs. "
            "Give a new folder."
        )
    return about["seed"]


def _run(job: Job, piece: range, seed: int) -> xr.DataTree:
    seeds = (np.random.SeedSequence(seed, spawn_key=(item,)) for item in piece)
    with one_blas_thread(), plain_ctrl_c():
        return job(piece, list(map(np.random.default_rng, seeds)))


def _run_pickled(job: bytes, piece: range, seed: int) -> xr.DataTree:
    # Each thread keeps its own copy, so a job compiles once and may change its model's data.
    if getattr(_unpickled, "job", (None,))[0] != job:
        _unpickled.job = job, cloudpickle.loads(job)
    return _run(_unpickled.job[1], piece, seed)
