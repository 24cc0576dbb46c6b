"""Clustering, with scikit-learn's interface."""

from fastml.cluster._kmeans import KMeans

__all__ = ["KMeans"]
