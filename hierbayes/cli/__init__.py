"""The ``hierbayes`` command."""

from hierbayes.cli.command import main

__all__ = ["main"]
