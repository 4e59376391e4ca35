"""Parts of a model that are learned from calls of a simulator or a slow function."""

from hierbayes.learned.emulator import Emulator

__all__ = ["Emulator"]
