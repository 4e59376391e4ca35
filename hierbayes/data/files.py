"""Write a file so that a failure leaves the earlier one whole, and keep arrays in one."""

import json
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

type PathLike = str | os.PathLike[str]


@contextmanager
def replacing(path: PathLike, *, overwrite: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` only once it is whole."""
    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass overwrite=True.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with partial.open("r+b") as file:
            # A full network disk may only say so now.
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(
    path: PathLike, about: Mapping[str, Any], arrays: Mapping[str, Any], *, overwrite: bool
) -> None:
    """Write an ``.npz`` file, with ``about`` as JSON. That must hold a ``format_version``."""
    with replacing(path, overwrite=overwrite) as partial, partial.open("wb") as file:
        np.savez(file, allow_pickle=False, about=json.dumps(about), **arrays)


def read_arrays(
    path: PathLike, what: str, key: str, newest: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Undo `write_arrays`, running no code. The file is ``what`` if its JSON has this key."""
    try:
        with open(path, "rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        about = json.loads(arrays.pop("about").item())
        if (version := int(about["format_version"])) <= newest and key not in about:
            raise KeyError(key)
    except (BadZipFile, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a saved {what}, or is damaged.") from error
    if version > newest:
        raise ValueError(f"{path} was saved by a newer hierbayes. Upgrade to read it.")
    return about, arrays
