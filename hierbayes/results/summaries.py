"""The table of a fit's parameters."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from hierbayes.sampling.convergence import diagnose
from hierbayes.sampling.elements import series


def summary(fit: xr.DataTree, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Tabulate each parameter's median, 16th and 84th percentiles, mean, sd and diagnostics.

    Variables of over 24 elements appear only if they are in ``names``.

    Examples
    --------
    >>> import hierbayes as hb
    >>> table = hb.data.example()
    >>> model = hb.regression(hb.Measured(table.x, table.x_err), hb.Measured(table.y, table.y_err))
    >>> print(hb.summary(hb.sample(model, seed=1)).loc["slope", "median"].round(1))
    1.9
    """
    found = series(fit, names)
    values = np.stack(list(found.values()), axis=-1)
    flat = values.reshape(-1, len(found))
    columns = ["median", "p16", "p84", "mean", "sd", "r_hat", "ess_bulk", "ess_tail"]
    figures = [*np.percentile(flat, [50, 16, 84], axis=0), flat.mean(axis=0), flat.std(axis=0)]
    return pd.DataFrame(np.transpose([*figures, *diagnose(values)]), list(found), columns)


def rounded(table: pd.DataFrame) -> pd.DataFrame:
    """Write a summary as text, with the digits that each parameter's uncertainty supports."""
    rows = []
    for _, row in table.iterrows():
        median, low, high = row["median"], row["p16"], row["p84"]
        error = min([e for e in (median - low, high - median, row["sd"]) if e > 0], default=1.0)
        error_power = int(np.floor(np.log10(error)))
        power = 0 if -6 < error_power < 4 else int(np.log10(max(abs(median), error)) // 1)
        places = max(power - error_power + 1, 0)
        suffix = f"e{power:+d}" if power else ""
        values = median, low, high, high - median, median - low
        *levels, plus, minus = (f"{value / 10.0**power:.{places}f}{suffix}" for value in values)
        checks = f"{row['r_hat']:.3f}", f"{row['ess_bulk']:.0f}", f"{row['ess_tail']:.0f}"
        rows.append([levels[0], f"+{plus}", f"-{minus}", *levels[1:], *checks])
    columns = ["median", "+", "-", "16%", "84%", "R-hat", "bulk ESS", "tail ESS"]
    return pd.DataFrame(rows, table.index, columns)
