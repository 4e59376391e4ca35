"""Which model, and whether to trust its fit: evidence, weights and calibration."""

from hierbayes.checks.calibration import calibrate
from hierbayes.checks.comparison import compare
from hierbayes.checks.evidences import Evidence, evidence
from hierbayes.checks.predictive import predictive_check
from hierbayes.checks.ranks import Calibration
from hierbayes.checks.sensitivity import prior_sensitivity
from hierbayes.checks.weights import CollapsedWeights, Weighted, importance, reweight

__all__ = [
    "Calibration",
    "CollapsedWeights",
    "Evidence",
    "Weighted",
    "calibrate",
    "compare",
    "evidence",
    "importance",
    "predictive_check",
    "prior_sensitivity",
    "reweight",
]
