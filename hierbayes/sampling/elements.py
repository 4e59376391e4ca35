"""A fit's variables, element by element."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

_LARGEST_LISTED = 24


def series(fit: xr.DataTree, names: Sequence[str] | None = None) -> dict[str, np.ndarray]:
    """Return a (chain, draw) array for each element, by a label such as ``theta[north]``.

    By default variables of over 24 elements are left out, unless there are no others.
    """
    posterior = fit["posterior"].to_dataset().transpose("chain", "draw", ...)
    if names is None:
        count = posterior.sizes["chain"] * posterior.sizes["draw"]
        small = [n for n, v in posterior.data_vars.items() if v.size <= _LARGEST_LISTED * count]
        names = [str(name) for name in small or posterior.data_vars]
    found = {}
    for name in [names] if isinstance(names, str) else names:
        whole = name.partition("[")[0]
        if name not in posterior and whole in posterior and name in (own := series(fit, [whole])):
            found[name] = own[name]
            continue
        if name not in posterior:
            raise ValueError(f"The fit has no variable {name!r}. It has {[*posterior.data_vars]}.")
        variable = posterior[name]
        values, labels = variable.values, [variable[dim].values for dim in variable.dims[2:]]
        for index in np.ndindex(values.shape[2:]):
            place = ", ".join(str(axis[i]) for axis, i in zip(labels, index, strict=True))
            found[f"{name}[{place}]" if index else name] = values[:, :, *index].astype(float)
    return found
