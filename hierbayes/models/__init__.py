"""Builders, each of which returns a plain ``pm.Model``, and their options."""

from hierbayes.data import Counts
from hierbayes.distributions.reference_priors import flat, jeffreys
from hierbayes.models.catalogues.builder import population
from hierbayes.models.catalogues.detection import Detection, Injections
from hierbayes.models.catalogues.objects import Samples
from hierbayes.models.catalogues.shapes import Bins, LogDensity, PowerLaw, Schechter
from hierbayes.models.clouds.builder import deconvolution
from hierbayes.models.relations.builder import regression
from hierbayes.models.relations.groups import Groups
from hierbayes.models.relations.populations import Mixture
from hierbayes.models.relations.scatter import Orthogonal, Outliers, StudentT, Varying
from hierbayes.models.selection import Completeness, Threshold
from hierbayes.models.skies.builder import sky
from hierbayes.models.skies.spectra import Bandpowers
from hierbayes.models.smooths.builder import gp_density
from hierbayes.models.vectors.builder import gaussian

__all__ = [
    "Bandpowers",
    "Bins",
    "Completeness",
    "Counts",
    "Detection",
    "Groups",
    "Injections",
    "LogDensity",
    "Mixture",
    "Orthogonal",
    "Outliers",
    "PowerLaw",
    "Samples",
    "Schechter",
    "StudentT",
    "Threshold",
    "Varying",
    "deconvolution",
    "flat",
    "gaussian",
    "gp_density",
    "jeffreys",
    "population",
    "regression",
    "sky",
]
