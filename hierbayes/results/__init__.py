"""What to do with a fit: true values, predictions, tables, plots, pages and files."""

from hierbayes.results.modes import modes
from hierbayes.results.page import report
from hierbayes.results.plots import (
    plot_autocorrelation,
    plot_corner,
    plot_fit,
    plot_ranks,
    plot_traces,
)
from hierbayes.results.predictions import latents, predict
from hierbayes.results.priors import describe_priors
from hierbayes.results.storage import load, save
from hierbayes.results.summaries import summary

__all__ = [
    "describe_priors",
    "latents",
    "load",
    "modes",
    "plot_autocorrelation",
    "plot_corner",
    "plot_fit",
    "plot_ranks",
    "plot_traces",
    "predict",
    "report",
    "save",
    "summary",
]
