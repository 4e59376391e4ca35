"""Measurements, tables and public data sets."""

from hierbayes.data.measured import Counts, Measured
from hierbayes.data.public import example, fetch
from hierbayes.data.tables import read_table

__all__ = ["Counts", "Measured", "example", "fetch", "read_table"]
