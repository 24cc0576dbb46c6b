"""Building screens: choosing the centre and scale, and packing the points into panels."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastml import _checks
from fastml._parallel import map_chunks, spans
from fastml.kernels import simd
from fastml.kernels.pairwise import screens
from fastml.kernels.pairwise.screens import LANES, REACH, FloatScreen, IntegerScreen

_CHUNK = 2**19  # coordinates for a thread at a time
_SAMPLE = 31


class Frame(NamedTuple):
    """A ball that holds all the points. Its radius is infinite if one is not finite."""

    centre: np.ndarray
    radius: float
    typical: float  # the median distance from the centre

    @property
    def suits_integers(self) -> bool:
        """Whether rounding to 16 bits is small beside a typical point, despite any outliers."""
        return REACH * self.typical >= 30 * math.sqrt(len(self.centre)) * self.radius


def enclose(points: np.ndarray, n_jobs: int | None) -> Frame:
    """A ball about the median of a few of the points, which outliers do not move."""
    sample = points[:: max(1, len(points) // _SAMPLE)]
    centre = np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)
    radii = map_chunks(
        lambda span: screens.farthest(points[span[0] : span[1]], centre),
        spans(len(points), max(1, _CHUNK // points.shape[1])),
        n_jobs,
    )
    if not math.isfinite(sum(radii)):
        return Frame(centre, math.inf, math.inf)
    offsets = sample - centre
    squares = np.sort(np.einsum("ij,ij->i", offsets, offsets))
    squares = squares[squares > 0]  # in sparse data most rows can be the centre itself
    return Frame(centre, max(radii), math.sqrt(squares[len(squares) // 2]) if len(squares) else 0.0)


def panel_starts(n_points: int, scatter: bool) -> np.ndarray:
    """The first point of each panel.

    With `scatter`, panels follow the golden ratio's order, in which every stretch is spread evenly
    over the points. A search then finds good neighbours early, even in sorted data.
    """
    panels = np.arange(-(-n_points // LANES))
    return (np.argsort(panels * 0.6180339887498949 % 1.0) if scatter else panels) * LANES


def build_screen(
    points: np.ndarray,
    frame: Frame,
    starts: np.ndarray,
    n_jobs: int | None,
    norm: Any = None,
    stretch: float = 1.0,
    slack: float = 0.0,
) -> Any:
    """A float screen in `norm` over `points`, or with no norm the integer screen.

    `stretch` and `slack` say how far the caller's ranking may depart from that of the norm: as a
    factor, and as a distance.
    """
    n_features = points.shape[1]
    width = 1 + (n_features if norm is not None else (n_features + 1) // 2)
    _checks.fits_in_memory("the packed copy of X", 4 * len(starts) * width * LANES)
    panels = simd.aligned((len(starts), width, LANES), np.int32)
    scale = REACH / max(frame.radius, 1e-150)
    screen: Any
    if norm is None:  # the factor covers rounding in float64, here and in the exact distances
        screen = IntegerScreen(panels, frame.centre, scale, stretch * (1 + 1e-8), slack * scale)
    else:
        stretch *= (1 + 2.0**-22) ** (n_features + 8)
        screen = FloatScreen(panels, frame.centre, scale, stretch, slack * scale, norm)
    map_chunks(
        lambda span: screens.pack(
            screen, points, starts, *span, np.empty((LANES, width), np.int32)
        ),
        spans(len(starts), max(1, _CHUNK // (LANES * n_features))),
        n_jobs,
    )
    return screen
