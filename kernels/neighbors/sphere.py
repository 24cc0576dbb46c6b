"""Cosines and inner products as Euclidean distances between images on the unit sphere.

A query is scaled to length 1. A reference is scaled to at most 1 and lifted onto the sphere along
one more axis (Bachrach and others, 2014). Under a norm, a point is its own image.
"""

import math
from typing import Any

import numpy as np

from fastml.kernels.jit import by_type, helper, kernel
from fastml.kernels.pairwise.metrics import Cosine, InnerProduct, fold


def slack(n_features: int) -> float:
    """How far rounding, of the products and of the float32 images, can move a distance."""
    return math.sqrt((n_features + 8) * 2.0**-48) + 2.0**-22


@helper
def _length(x: np.ndarray) -> float:
    return math.sqrt(fold(InnerProduct(2.0), x, x))


@helper
def _shrink(x: np.ndarray, length: float, image: np.ndarray) -> None:
    factor = 1.0 / length if length else 0.0
    for j in range(len(x)):
        image[j] = x[j] * factor
    image[len(x)] = 0.0


@kernel
def lift(points: np.ndarray, longest: float, images: np.ndarray) -> None:
    """The images of references: each over `longest`, or over its own length if that is 0."""
    for i in range(len(points)):
        length = _length(points[i])
        divisor = longest if longest else length
        _shrink(points[i], divisor, images[i])
        images[i, -1] = math.sqrt(max(1.0 - (length / divisor) ** 2, 0.0)) if divisor else 1.0


def _encode_image(
    metric: Any, screen: Any, query: np.ndarray, row: np.ndarray, spare: np.ndarray
) -> float:
    image = spare[: len(query) + 1].view(np.float32)
    _shrink(query, _length(query), image)
    return screen.encode(image, row, True)


@by_type
def encode(metric: Any, screen: Any, query: Any, row: Any, spare: Any) -> Any:
    """Code a query's image into `row`, and return the error. `spare` is int32 scratch."""
    if metric.instance_class in (Cosine, InnerProduct):
        return _encode_image
    return lambda metric, screen, query, row, spare: screen.encode(query, row, True)


def _product_reach(metric: Any, query: np.ndarray, longest: float, distance: float) -> float:
    length = _length(query)
    if min(length, longest) < 1e-140:  # products may have underflowed
        return np.inf
    return math.sqrt(max(2.0 + 2.0 * distance / (length * longest), 0.0))


@by_type
def reach(metric: Any, query: Any, longest: Any, distance: Any) -> Any:
    """How far from the query's image are those of the references within `distance` of it."""
    if metric.instance_class is InnerProduct:
        return _product_reach
    if metric.instance_class is Cosine:
        return lambda metric, query, longest, distance: math.sqrt(2.0 * distance)
    return lambda metric, query, longest, distance: distance
