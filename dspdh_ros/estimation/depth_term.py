"""The likelihood of a depth image, and its normal equations.

Each sample of the robot's surface and outline scores

    weight * log(floor + peak / (1 + r² / 3s²)²),

the logarithm of p(reading | robot) / p(reading | something else that looks much like it). The peak is the inlier, a
Student's t in the residual r. The floor is the outlier, and depends on its kind: things often hide a robot, but a
camera hardly ever sees through one. What is out of view or has no reading scores zero. The weight is the number of
independent readings that the sample stands for, which is small because neighbouring errors are alike.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.linear import inverse
from dspdh_ros.estimation.noise import Noise
from dspdh_ros.estimation.pairing import BLANK, COLUMNS, FREE, NO_EDGE, PAIRED, Pairs, pair
from dspdh_ros.estimation.state import BIASES
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage

MATCHED, HIDDEN, SEEN_THROUGH, UNSEEN, SCORE = range(5)
"""The columns of `tally`. The first four split the surface that faces the camera, in patches: the image shows it,
something before it, something behind it, or nothing."""
SURFACE_READINGS = 0.25
OUTLINE_READINGS = 0.45
"""The independent readings in a patch of surface, and in a patch's width of outline."""
THROUGH, TOUCHING, BULGING = 0.17, 0.65, 0.3
"""The floors: where the camera sees through the robot, where something touches it, and where its edge lies further
out than the model's, as it does beside a hose."""
SURFACE_LIKENESS, OUTLINE_LIKENESS = 0.2, 0.6
"""In patch widths, how much further than the robot's own a look-alike's readings lie. This sets the peaks."""
_OCCLUDER = 3.0
"""Patch widths before the surface from which a reading is of an unrelated thing, and says nothing."""
MISFIT = 0.3
"""How far a whole link may lie from its model, as a share of the noise: covers, hoses, a camera's uneven bias."""
_NORMAL_ERROR = 0.18
"""Radians by which a facet's normal differs from the surface's. A round link seems to show its roll by as much."""
_RUN = 216
"""The most samples whose products are summed at once. They then stay in the first-level cache."""


class DepthTerm(NamedTuple):
    """Point-to-plane residuals on the surface, and residuals across the line of sight on the outline."""

    image: DepthImage
    samples: Samples
    noise: Noise
    patch: float
    """Metres over which depth errors are alike. It is also the scale of the robot's details."""


@njit(cache=True, nogil=True)
def pairs_at(term: DepthTerm, poses: Array, biases: Array, slack: float) -> Pairs:
    """What the image shows at each sample. `slack` is in metres, and widens the reach for the solver's first steps."""
    reach, depth = 3 * term.noise.outline + 2 * slack, 0.8 * term.patch + 2 * term.noise.surface
    return pair(term.samples, poses, term.image, biases, reach, depth)


@njit(cache=True, inline="always")
def _shapes(noise: Noise, patch: float) -> tuple[tuple[float, float, float], tuple[float, float, float]]:
    """The weight per unit of extent, the peak and the spread: of the surface, and of the outline."""
    # What changes from pixel to pixel averages out over a patch, and so gives more readings.
    averaging = (noise.surface / noise.patch) ** 2
    return (
        (SURFACE_READINGS * averaging / patch**2, np.hypot(1, SURFACE_LIKENESS * patch / noise.surface), noise.surface),
        (OUTLINE_READINGS / patch, np.hypot(1, OUTLINE_LIKENESS * patch / noise.outline), noise.outline),
    )


@njit(cache=True, inline="always")
def _mixture(
    residual: float, gap: float, on_surface: bool, patch: float, peak: float, spread: float
) -> tuple[float, float, float]:
    """A sample's floor, its inlier term, and 1 / (1 + r² / 3s²)."""
    floor = THROUGH if residual < -2 * spread else BULGING
    if on_surface:  # Where the surface is seen edge-on, a reading far behind it still has a small residual.
        residual = max(abs(residual), 0.3 * abs(gap))
        floor = THROUGH if gap > 2 * spread else TOUCHING if gap > -_OCCLUDER * patch else 1.0
    closeness = 1 / (1 + residual * residual / (3 * spread * spread))
    return floor, peak * closeness * closeness, closeness


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def tally(term: DepthTerm, pairs: Pairs, link_count: int) -> Array:
    """(L, 5), as told at `MATCHED`. Only the base, and a link with a moving joint, has a row of its own."""
    _, _, links, extents, first_outline = term.samples
    outcomes, residuals, _, gaps, facing, _, _ = pairs
    table, patch, shapes = np.zeros((link_count, SCORE + 1)), term.patch, _shapes(term.noise, term.patch)
    tolerance = 0.25 * patch + max(2.2 * term.noise.surface, 0.2 * patch)
    for n in range(len(links)):
        link, on_surface = links[n], n < first_outline
        weight, peak, spread = shapes[0] if on_surface else shapes[1]
        if outcomes[n] == PAIRED:
            floor, inlier, _ = _mixture(residuals[n], gaps[n], on_surface, patch, peak, spread)
            table[link, SCORE] += weight * extents[n] * np.log(np.float32(floor + inlier))
        elif outcomes[n] == NO_EDGE or outcomes[n] == FREE:
            table[link, SCORE] += weight * extents[n] * np.log(THROUGH if outcomes[n] == FREE else TOUCHING)
        if on_surface:
            kind = (
                MATCHED if abs(gaps[n]) * max(facing[n], 0.5) < tolerance else HIDDEN if gaps[n] < 0 else SEEN_THROUGH
            )
            table[link, UNSEEN if outcomes[n] == BLANK else kind] += extents[n] / patch**2
    return table


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def add_depth(term: DepthTerm, pairs: Pairs, twists: Array, slack: float, hessian: Array, gradient: Array) -> None:
    """Add the score's Gauss-Newton terms. They are summed for each link, and carried to the state by its twists."""
    _, _, links, extents, first_outline = term.samples
    outcomes, residuals, rows, gaps, facing, _, placed = pairs
    blocks, own, sliding = np.zeros((len(twists), COLUMNS + 1, COLUMNS + 1)), _own_twists(twists), np.zeros(len(twists))
    shapes = _shapes(term.noise, term.patch)
    # The weighted rows of one link's run of samples are gathered as columns, so that their products vectorise.
    gathered, count, current = np.empty((COLUMNS + 1, _RUN)), 0, 0
    for n in range(len(links)):
        if outcomes[n] != PAIRED:
            continue
        if links[n] != current or count == _RUN:
            _add_products(gathered, count, blocks[current])
            current, count = links[n], 0
        weight, peak, spread = shapes[0] if n < first_outline else shapes[1]
        floor, inlier, closeness = _mixture(
            residuals[n], gaps[n], n < first_outline, term.patch, peak, spread + slack / 2
        )
        # A reading is less sure the more obliquely the surface is seen.
        share = weight * extents[n] * max(facing[n], 0.0) * inlier / (floor + inlier)
        root_weight, slot = np.sqrt(4 / 3 * share * closeness) / spread, np.uint32(count)
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            speed = own[current, j] * placed[n, k] - own[current, k] * placed[n, j] + own[current, 3 + i]
            sliding[current] += (root_weight * speed) ** 2
        for i in range(COLUMNS):
            gathered[i, slot] = root_weight * rows[n, i]
        gathered[COLUMNS, slot], count = root_weight * residuals[n], count + 1
    _add_products(gathered, count, blocks[current])
    for link in range(len(blocks)):
        if blocks[link, 3, 3] + blocks[link, 5, 5] > 0:
            _allow_misfit(blocks[link], MISFIT * term.noise.patch)
            _discount(blocks[link], own[link], _NORMAL_ERROR**2 * sliding[link])
            _carry(blocks[link], twists[link], hessian, gradient)


@njit(cache=True, fastmath=True)
def _add_products(columns: Array, count: int, block: Array) -> None:
    """Add the products of all the rows with each other, over so many columns."""
    for i in range(0, COLUMNS + 1, 3):
        for j in range(i, COLUMNS + 1):
            first = second = third = 0.0
            for n in range(count):
                first += columns[i, n] * columns[j, n]
                second += columns[i + 1, n] * columns[j, n]
                third += columns[i + 2, n] * columns[j, n]
            for k, product in enumerate((first, second, third)):
                block[i + k, j] += product
                if j >= i + 3:
                    block[j, i + k] += product


@njit(cache=True, fastmath=True)
def _allow_misfit(block: Array, spread: float) -> None:
    """Marginalise a shift of the link that has this standard deviation along each axis."""
    shifts = block[3:6].copy()
    covariance = inverse(shifts[:, 3:6] + np.eye(3) / spread**2)
    for a in range(3):
        for i in range(COLUMNS + 1):
            factor = covariance[a, 0] * shifts[0, i] + covariance[a, 1] * shifts[1, i] + covariance[a, 2] * shifts[2, i]
            for j in range(COLUMNS + 1):
                block[i, j] -= factor * shifts[a, j]


@njit(cache=True)
def _own_twists(twists: Array) -> Array:
    """(L, 6): each link's twist for the last joint that moves it. The base's is that of the first joint."""
    own = np.zeros((len(twists), 6))
    for link in range(len(twists)):
        for a in range(6, twists.shape[1]):
            for i in range(6):
                if twists[link, a, i] != 0:
                    for j in range(6):
                        own[link, j] = twists[link, a, j]
                        own[0, j] = twists[link, a, j] if a == 6 else own[0, j]
                    break
    return own


@njit(cache=True, fastmath=True)
def _discount(block: Array, twist: Array, spurious: float) -> None:
    """Take so much information about one twist out of a link's block, and leave that about the others."""
    column, information = np.zeros(COLUMNS + 1), 1e-9
    for i in range(6):
        for j in range(COLUMNS + 1):
            column[j] += twist[i] * block[i, j]
    for i in range(6):
        information += twist[i] * column[i]
    factor = min(spurious / information, 0.98) / information
    for i in range(COLUMNS + 1):
        for j in range(COLUMNS + 1):
            block[i, j] -= factor * column[i] * column[j]


@njit(cache=True, fastmath=True)
def _carry(block: Array, twists: Array, hessian: Array, gradient: Array) -> None:
    """Add T' H T and T' g, where T takes an increment to one link's twist and the camera's biases."""
    moving, carried = len(twists), np.empty(COLUMNS + 1)
    for a in range(moving):
        if twists[a, 0] == twists[a, 1] == twists[a, 2] == twists[a, 3] == twists[a, 4] == twists[a, 5] == 0:
            continue
        carried[:] = 0.0
        for i in range(6):
            for j in range(COLUMNS + 1):
                carried[j] += twists[a, i] * block[i, j]
        gradient[a] += carried[COLUMNS]
        for b in range(moving):
            entry = 0.0
            for i in range(6):
                entry += carried[i] * twists[b, i]
            hessian[a, b] += entry
        for b in range(BIASES):
            hessian[a, moving + b] += carried[6 + b]
            hessian[moving + b, a] += carried[6 + b]
    for a in range(BIASES):
        gradient[moving + a] += block[6 + a, COLUMNS]
        for b in range(BIASES):
            hessian[moving + a, moving + b] += block[6 + a, 6 + b]
