"""Turning PyTensor graphs into fast functions. Only this subpackage knows numba."""
