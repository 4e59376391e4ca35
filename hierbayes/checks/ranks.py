"""The outcome of a calibration: ranks, coverage and a verdict."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

_FALSE_ALARM = 0.01
_MOST_FAILED = 0.05
_MOMENTS = 4


@dataclass(frozen=True, repr=False)
class Calibration:
    """Where the true values fell in their posteriors.

    Attributes
    ----------
    ranks
        For each replicate and quantity, the share of the posterior below the truth. They are
        uniform if all is well. A fit that failed keeps its ranks, or has NaN if it made no draws.
    failures
        Why each failed fit did, by replicate.
    """

    ranks: pd.DataFrame
    failures: dict[int, str]
    seed: int

    @cached_property
    def table(self) -> pd.DataFrame:
        """Each quantity's coverage of central intervals, and the p-value of uniform ranks.

        The test is Neyman's, on four Legendre moments. ``p`` has Bonferroni's correction.
        """
        from scipy.special import chdtrc, eval_legendre

        count, centred = self.ranks.count(), 2 * self.ranks - 1
        table = pd.DataFrame(
            {f"{p}%": (centred.abs() < p / 100).sum() / count for p in (50, 68, 95)}
        )
        moments = (
            eval_legendre(k, centred).sum() ** 2 * (2 * k + 1) for k in range(1, _MOMENTS + 1)
        )
        p = chdtrc(_MOMENTS, sum(moments) / count)
        return table.assign(mean_rank=self.ranks.mean(), p=np.minimum(p * len(table), 1))

    @property
    def passed(self) -> bool:
        """Whether every ``p`` is over 0.01, and at most 5% of the fits failed."""
        is_uniform = len(self.table) and (self.table["p"] > _FALSE_ALARM).all()
        return bool(is_uniform and len(self.failures) <= _MOST_FAILED * len(self.ranks))

    @property
    def verdict(self) -> str:
        """The outcome, in words."""
        lines = [
            f"{'Passed' if self.passed else 'Failed'}: {len(self.ranks)} replicates, of which "
            f"{len(self.failures)} did not fit."
        ]
        for name, row in self.table[self.table["p"] <= _FALSE_ALARM].iterrows():
            shift, cover = row["mean_rank"] - 0.5, row["68%"] - 0.68
            fault = f"too {'narrow' if cover < 0 else 'wide'}"
            fault = (
                f"too {'low' if shift > 0 else 'high'}" if abs(shift) > abs(cover) / 2 else fault
            )
            lines.append(f"The posterior of {name} is mostly {fault} (p = {row['p']:.1g}).")
        if self.failures:
            reason = pd.Series([why.split(". ")[0] for why in self.failures.values()]).mode()[0]
            lines.append(f"A typical failure: {reason}")
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"{self.verdict}\n{self.table.round(3).to_string()}"
