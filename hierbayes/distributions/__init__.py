"""Likelihoods as PyMC distributions, and the protocol through which they describe themselves."""

from hierbayes.distributions.protocol import Draws, Likelihood, Sketch, likelihoods

__all__ = ["Draws", "Likelihood", "Sketch", "likelihoods"]
