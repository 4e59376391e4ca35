"""Builders, each of which returns a plain ``pm.Model``."""

from hierbayes.models.regression import regression

__all__ = ["regression"]
