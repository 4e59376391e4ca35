"""What a model may require of its measured columns."""

from collections.abc import Sequence
from itertools import combinations

from hierbayes.data.columns import check_same_order, refuse_rows
from hierbayes.data.measured import Counts, Measured


def check_same_rows(labels: Sequence[str], columns: Sequence[Measured]) -> None:
    """Refuse columns that cannot be paired by position."""
    for (label, one), (other, second) in combinations(zip(labels, columns, strict=True), 2):
        if len(one) != len(second):
            raise ValueError(f"{label} has {len(one)} rows, but {other} has {len(second)}.")
        check_same_order(label, one.index, other, second.index)


def check_gaussian(label: str, column: Measured) -> None:
    """Refuse counts, limits and asymmetric errors."""
    advice = "This model takes only Gaussian errors. Use hb.regression."
    if isinstance(column, Counts):
        raise TypeError(f"{label}: got Counts. {advice}")
    is_odd = column.upper_limit | column.lower_limit | (column.err_minus != column.err_plus)
    refuse_rows(label, is_odd, "a limit or asymmetric errors", None, advice)
