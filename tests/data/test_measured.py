import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked

import hierbayes as hb


@pytest.mark.parametrize(
    "values",
    [
        [1, 2, 3],
        pd.Series([1, 2, 3], index=[9, 8, 7], dtype="Int64"),
        np.array([1, 2, 3], ">f4"),
        np.ma.array([1, 2, 3]),
        [1, 2, 3] * u.km,
        ["1", "2", "3"],
    ],
)
def test_any_column_becomes_native_floats(values):
    measured = hb.Measured(values, 0.5)
    assert measured.values.dtype == np.dtype("=f8") and type(measured.values) is np.ndarray
    assert measured.values.tolist() == [1, 2, 3] and measured.err.tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("values", "err", "message"),
    [
        (
            pd.Series([1, np.nan, np.inf], name="mass"),
            1,
            "mass: rows 1, 2 have a missing or infinite",
        ),
        ([1, 2, 3], pd.Series([1, 1, -0.3], name="dm"), r"dm: row 2 has a negative error \(-0.3\)"),
        ([1, 2], [1, np.nan], "err: row 1"),
        (np.ma.array([1, 2], mask=[0, 1]), 1, "row 1 has a masked"),
        (MaskedColumn([1, 2], name="v", mask=[1, 0]), 1, "v: row 0 has a masked"),
        (Masked([1, 2] * u.m, mask=[False, True]), 1, "row 1 has a masked"),
        (pd.Series([1, None], dtype="Int64"), 1, "row 1"),
        ([1, None], 1, "row 1"),
        (["1", "~3"], 1, r"row 1 has no number \(~3\)"),
        (["1", "2"], ["1", "<3"], r"row 1 has no number \(<3\)"),
        (range(10**12), 1, "the limit is 10,000,000"),
        ([1, 2, 3], [1, 1], "has 2 rows, but should have 3"),
        ([1, 2, 3], [1], "has 1 rows, but should have 3"),
        ([[1, 2]], 1, "one column"),
        ([], None, "no rows"),
        ([1j], None, "real numbers"),
        ([1] * u.km, 1 * u.kg, "cannot be converted"),
        ([1, 2], 5 * u.percent, "plain number"),
        ([1 * u.km, 2 * u.km], None, "not a column of numbers"),
        (pd.Series([1, 2]), pd.Series([1, 2], index=[1, 0]), "different orders"),
        (np.full(50, np.nan), 1, "and 40 more"),
    ],
)
def test_bad_input_names_its_column_and_rows(values, err, message):
    with pytest.raises(ValueError, match=message):
        hb.Measured(values, err)


def test_errors_are_converted_to_the_unit_of_the_values():
    assert hb.Measured([1, 2] * u.km, 300 * u.m).err == pytest.approx([0.3, 0.3])
    assert hb.Measured([20, 21] * u.ABmag, 50 * u.mmag).err == pytest.approx([0.05, 0.05])


def test_the_callers_arrays_are_neither_changed_nor_shared():
    values = np.array([1.0, 2.0, 4.0])
    measured = hb.Measured(values, values)
    assert values.flags.writeable
    values[0] = 9
    assert measured.values[0] == measured.err[0] == 1


@pytest.mark.parametrize(
    "flags",
    [[True, False], [1, 0], [1.0, 0.0], ["TRUE", " false"], ["yes", "N"], ["<", "="], ["≤", None]],
)
def test_flags_are_boolean_however_they_were_saved(flags):
    assert hb.Measured([1, 2], upper_limit=flags).upper_limit.tolist() == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upper_limit": [0, -1]}, "row 1 has a flag that is not 0 or 1"),
        ({"upper_limit": [0, np.nan]}, "row 1"),
        ({"upper_limit": ["U", "D"]}, "not boolean"),
        ({"upper_limit": [0]}, "has 1 rows"),
        ({"upper_limit": [1, 1], "lower_limit": [0, 1]}, "row 1 has both"),
        ({"err_plus": 1}, "both err_minus and err_plus"),
        ({"err": 1, "err_minus": 1, "err_plus": 1}, "either err"),
        ({"err_minus": [1, -1], "err_plus": 1}, "row 1 has a negative error"),
        ({"err_minus": [1, 0], "err_plus": 1}, "row 1 has an error on one side"),
        ({"err": [1, np.nan], "missing": True}, "row 1 has a missing"),
    ],
)
def test_bad_flags_and_errors_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        hb.Measured([1, 2], **options)


@pytest.mark.parametrize("kind", [list, pd.Series, np.array, lambda cells: np.array(cells, "S")])
def test_signs_in_cells_are_limits_which_need_no_error(kind):
    measured = hb.Measured(kind(["1.5", "<3.2", ">= -1e2", " 4 "]), [0.1, np.nan, 0.3, 0.4])
    assert measured.values.tolist() == [1.5, 3.2, -100, 4]
    assert measured.err.tolist() == [0.1, 0, 0.3, 0.4]
    assert np.flatnonzero(measured.upper_limit) == [1] and np.flatnonzero(measured.lower_limit) == [
        2
    ]


def test_missing_values_are_kept_only_when_asked_for():
    values = np.ma.array([1.0, 2.0, np.nan], mask=[0, 1, 0])
    assert hb.Measured(values, [1, np.nan, 1], missing=True).missing.tolist() == [False, True, True]


@pytest.mark.parametrize("arguments", [([1, -1],), ([1, 2.5],), ([1, 2], [1, 0])])
def test_counts_are_whole_and_have_exposure(arguments):
    with pytest.raises(ValueError, match="row 1"):
        hb.data.Counts(*arguments)
