"""The classifier two-sample test of Lueckmann et al. (2021). It needs scikit-learn."""

import numpy as np
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier


def c2st(reference, draws):
    """Return how often a classifier tells the two apart: 0.5 if they are alike."""
    assert reference.shape == draws.shape
    both = (np.vstack([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)
    classifier = MLPClassifier((10 * both.shape[1],) * 2, max_iter=10_000, random_state=1)
    labels, folds = np.arange(len(both)) < len(reference), KFold(5, shuffle=True, random_state=1)
    return cross_val_score(classifier, both.astype(np.float32), labels, cv=folds).mean()
