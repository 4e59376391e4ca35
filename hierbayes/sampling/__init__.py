"""Sampling any PyMC model until it has converged."""

from hierbayes.distributions.estimates import estimated
from hierbayes.sampling.convergence import ConvergenceError, ConvergenceWarning
from hierbayes.sampling.gibbs import Gibbs
from hierbayes.sampling.hamiltonian import HMC, NUTS
from hierbayes.sampling.many import sample_many, simulate_many
from hierbayes.sampling.metropolis import Metropolis
from hierbayes.sampling.run import sample
from hierbayes.sampling.steps.ellipse import PseudoMarginalSlice

__all__ = [
    "HMC",
    "NUTS",
    "ConvergenceError",
    "ConvergenceWarning",
    "Gibbs",
    "Metropolis",
    "PseudoMarginalSlice",
    "estimated",
    "sample",
    "sample_many",
    "simulate_many",
]
