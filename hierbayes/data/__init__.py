"""Measurements, tables, maps and public data sets."""

from hierbayes.data.map_making import degrade, simulate_map
from hierbayes.data.maps import gaussian_beam, pixel_window, read_map
from hierbayes.data.measured import Counts, Measured
from hierbayes.data.planck import planck_bandpowers
from hierbayes.data.public import example, fetch
from hierbayes.data.tables import read_table

__all__ = [
    "Counts",
    "Measured",
    "degrade",
    "example",
    "fetch",
    "gaussian_beam",
    "pixel_window",
    "planck_bandpowers",
    "read_map",
    "read_table",
    "simulate_map",
]
