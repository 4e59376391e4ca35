"""Parts of a model that are learned from calls of a simulator or a slow function."""

from hierbayes.learned.compression import Compression, moped, score_compression
from hierbayes.learned.deconvolution import Deconvolved, deconvolve
from hierbayes.learned.densities import Density
from hierbayes.learned.emulator import Emulator
from hierbayes.learned.families import Gaussian
from hierbayes.learned.fitting import learn_density
from hierbayes.learned.images import ImagePrior, learn_image_prior
from hierbayes.learned.likelihoods import LearnedLikelihood, learn_likelihood
from hierbayes.learned.mixtures import GaussianMixture
from hierbayes.learned.networks import Autoregressive, Flow, MixtureNetwork
from hierbayes.learned.posteriors import LearnedPosterior, learn_posterior
from hierbayes.learned.priors import LearnedPrior, learn_prior
from hierbayes.learned.rejection import rejection_abc
from hierbayes.learned.sequential import sequential_posterior
from hierbayes.learned.simulators import simulate
from hierbayes.learned.storage import load
from hierbayes.learned.summaries import LearnedSummary, learn_summary

__all__ = [
    "Autoregressive",
    "Compression",
    "Deconvolved",
    "Density",
    "Emulator",
    "Flow",
    "Gaussian",
    "GaussianMixture",
    "ImagePrior",
    "LearnedLikelihood",
    "LearnedPosterior",
    "LearnedPrior",
    "LearnedSummary",
    "MixtureNetwork",
    "deconvolve",
    "learn_density",
    "learn_image_prior",
    "learn_likelihood",
    "learn_posterior",
    "learn_prior",
    "learn_summary",
    "load",
    "moped",
    "rejection_abc",
    "score_compression",
    "sequential_posterior",
    "simulate",
]
