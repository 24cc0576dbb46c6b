"""Clustering, with scikit-learn's interface."""

from fastml.cluster._kmeans import KMeans
from fastml.cluster._mixture import GaussianMixture

__all__ = ["GaussianMixture", "KMeans"]
