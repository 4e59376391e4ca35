"""Measurements, tables and public data sets."""

from hierbayes.data.measured import Measured
from hierbayes.data.public import example, fetch
from hierbayes.data.tables import read_table

__all__ = ["Measured", "example", "fetch", "read_table"]
