"""The shipped example table, and public data sets fetched on demand."""

import os
from pathlib import Path

import pandas as pd

from hierbayes.data.tables import read_table

_HERE = Path(__file__).parent
REGISTRY = _HERE / "registry.txt"


def example() -> pd.DataFrame:
    """Return 200 simulated rows, with columns ``x``, ``x_err``, ``y`` and ``y_err``.

    True x is Normal(1, 1). True y is 1 + 2x, with a Gaussian scatter of 0.5.

    >>> example().shape
    (200, 4)
    """
    return read_table(_HERE / "example.csv")


def fetch(name: str) -> Path:
    """Return the path of a public data file, checked against its pinned hash.

    If the environment variable ``HIERBAYES_DATA`` names a folder, the file is read from there
    and nothing is downloaded. Otherwise it is downloaded once, into the user's cache.
    """
    import pooch

    store = pooch.create(path=pooch.os_cache("hierbayes"), base_url="")
    store.load_registry(REGISTRY)
    if name not in store.registry:
        raise ValueError(f"No public data set is called {name!r}. Known: {sorted(store.registry)}")
    folder = os.environ.get("HIERBAYES_DATA")
    if not folder:
        return Path(store.fetch(name))
    path = Path(folder, name)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing. Add it, or unset HIERBAYES_DATA to download.")
    if f"sha256:{pooch.file_hash(str(path))}" != store.registry[name]:
        raise ValueError(f"{path} is not the published file: its hash differs.")
    return path
