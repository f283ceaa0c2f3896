"""A depth image as a measurement."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.pairing import PAIRED, Pairs, pair
from dspdh_ros.estimation.solver import Linearisation
from dspdh_ros.estimation.state import BIASES, StateSpace
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage

PATCH = 0.03
"""Depth errors are alike over about this many metres, so a patch of that width counts as one reading."""
_GRAZING = 0.2
"""The cosine below which a surface is seen too obliquely to be read."""
INLIER = 2.5
"""Standard deviations at which a residual's weight has fallen to a quarter."""
_RUN = 264
"""The most samples whose products are summed at once. They then stay in the first-level cache."""


class Noise(NamedTuple):
    """How far the readings lie from the fitted robot: standard deviations, in metres."""

    surface: float = 0.005
    """Of one reading."""
    patch: float = 0.004
    """Of the mean over a patch. It is small for time of flight, and nearly all of `surface` for stereo."""
    outline: float = 0.006


class DepthTerm:
    """Point-to-plane residuals on the surface, and residuals across the line of sight on the outline.

    A Geman-McClure loss gives no weight to what lies more than a few times the noise away, so things that merely
    touch the robot do not drag it. The residuals are summed for each link, and carried to the state by its twists.
    """

    def __init__(self, space: StateSpace, camera: int, image: DepthImage, samples: Samples, noise: Noise) -> None:
        self.image, self.samples, self.noise = image, samples, noise
        self._column, first = space.bias(camera), BIASES * camera
        self._biases = slice(first, first + BIASES)

    def pairs(self, at: Linearisation, slack: float = 0.0) -> Pairs:
        """What the image shows at each sample."""
        reach, depth = 3 * self.noise.outline + 2 * slack, 0.025 + 2 * self.noise.surface
        return pair(self.samples, at.poses, self.image, at.state.biases[self._biases], reach, depth, _stride(slack))

    def add(self, at: Linearisation, slack: float, hessian: Array, gradient: Array) -> None:
        self.add_pairs(self.pairs(at, slack), at, slack, np.ones(len(at.poses), bool), hessian, gradient)

    def add_pairs(
        self, pairs: Pairs, at: Linearisation, slack: float, links: Array, hessian: Array, gradient: Array
    ) -> None:
        """The same from pairs that are at hand, and only for the masked links."""
        blocks = _link_blocks(self.samples, pairs, *self.noise, slack, _stride(slack), links)
        _carry(blocks, at.twists, self._column, hessian, gradient)


def _stride(slack: float) -> int:
    """The solver's first, coarse steps need only some of the samples."""
    return 3 if slack else 1


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _link_blocks(
    samples: Samples, pairs: Pairs, surface: float, patch: float, outline: float, slack: float, stride: int, used: Array
) -> Array:
    """(L, 9, 10): each link's Hessian, and its gradient as the last column."""
    _, _, links, extents, first_outline = samples
    outcomes, residuals, rows, gaps, facing, _ = pairs
    blocks, reach = np.zeros((len(used), 9, 10)), INLIER * surface + slack
    # The weighted rows of one link's run of samples are gathered as columns, so that their products vectorise.
    gathered, count, current = np.empty((10, _RUN)), 0, 0
    for n in range(0, len(links), stride):
        link, residual = links[n], residuals[n]
        if outcomes[n] != PAIRED or not used[link] or facing[n] < _GRAZING or abs(gaps[n]) > 0.02 + 2 * reach:
            continue
        if link != current or count == _RUN:
            _add_products(gathered, count, blocks[current])
            current, count = link, 0
        if n < first_outline:
            share, spread = facing[n] * min(extents[n] / PATCH**2, 1.0), patch * (1 + (residual / reach) ** 2)
        else:
            share, spread = min(extents[n] / PATCH, 1.0), outline * (1 + (residual / (INLIER * outline + slack)) ** 2)
        root_weight, slot = np.sqrt(stride * share) / spread, np.uint32(count)
        for i in range(9):
            gathered[i, slot] = root_weight * rows[n, i]
        gathered[9, slot], count = root_weight * residual, count + 1
    _add_products(gathered, count, blocks[current])
    return blocks


@njit(cache=True, fastmath=True)
def _add_products(columns: Array, count: int, block: Array) -> None:
    """Add the products of the first nine rows with all ten, over so many columns."""
    for i in range(0, 9, 3):
        for j in range(i, 10):
            first = second = third = 0.0
            for n in range(count):
                first += columns[i, n] * columns[j, n]
                second += columns[i + 1, n] * columns[j, n]
                third += columns[i + 2, n] * columns[j, n]
            for k, product in enumerate((first, second, third)):
                block[i + k, j] += product
                if i + 3 <= j < 9:
                    block[j, i + k] += product


@njit(cache=True, fastmath=True)
def _carry(blocks: Array, twists: Array, first_bias: int, hessian: Array, gradient: Array) -> None:
    """Add T' H T and T' g for each link, where T takes an increment to the link's twist and the camera's biases."""
    moving, columns, factors = twists.shape[1], np.empty(len(gradient), np.int64), np.empty((len(gradient), 9))
    carried = np.empty(9)
    for link in range(len(blocks)):
        if blocks[link, 3, 3] + blocks[link, 5, 5] == 0:
            continue
        count = 0
        for a in range(moving + BIASES):
            size = 0.0
            for i in range(9):
                factors[count, i] = (twists[link, a, i] if i < 6 else 0.0) if a < moving else i - 6 == a - moving
                size += abs(factors[count, i])
            columns[count] = a if a < moving else first_bias + a - moving
            count += size > 0
        for a in range(count):
            for i in range(9):
                carried[i] = 0.0
                for j in range(9):
                    carried[i] += factors[a, j] * blocks[link, i, j]
                gradient[columns[a]] += factors[a, i] * blocks[link, i, 9]
            for b in range(a + 1):
                entry = 0.0
                for i in range(9):
                    entry += carried[i] * factors[b, i]
                hessian[columns[a], columns[b]] += entry
                hessian[columns[b], columns[a]] += entry * (b < a)
