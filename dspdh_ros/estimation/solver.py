"""Gauss-Newton over a sum of terms.

Each term has residuals r (measured less predicted), their Jacobian J with respect to an increment of the state, and
robust weights W. The solver sums H = J' W J and g = J' W r over the terms, and takes the step H^-1 g.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numba import njit

from dspdh_ros.estimation.state import State, StateSpace
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import link_twists

_LONGEST_STEP = 0.7
"""Radians or metres. Beyond this the linearisation means nothing."""
_CONVERGED = 2.0
"""The chi-squared of a step, g' H^-1 g, below which the next would be within the noise."""


class Linearisation(NamedTuple):
    """A state with what the terms need of it."""

    state: State
    poses: Array
    twists: Array
    """See `kinematics.link_twists`."""

    @classmethod
    def at(cls, space: StateSpace, state: State) -> "Linearisation":
        poses = space.poses(state)
        return cls(state, poses, link_twists(space.kinematics.tree, poses, len(state.positions)))


class Term(Protocol):
    """One kind of measurement."""

    def add(self, at: Linearisation, slack: float, hessian: Array, gradient: Array) -> None:
        """Add to the normal equations, with the robust loss widened by `slack` metres."""


def normal_equations(
    space: StateSpace, at: Linearisation, terms: Iterable[Term], slack: float = 0.0
) -> tuple[Array, Array]:
    """The terms' summed Hessian and gradient."""
    hessian, gradient = np.zeros((space.size, space.size)), np.zeros(space.size)
    for term in terms:
        term.add(at, slack, hessian, gradient)
    return hessian, gradient


def solve(space: StateSpace, state: State, terms: Sequence[Term], slacks: Sequence[float]) -> State:
    """Take a step for each of `slacks`. Narrowing the losses step by step lets a distant start converge.

    A slack's repeats are skipped once its steps have become small.
    """
    settled = None
    for slack in slacks:
        if slack != settled:
            hessian, gradient = normal_equations(space, Linearisation.at(space, state), terms, slack)
            step, decrement = _step(hessian, gradient, 5.0 + 1000 * slack, state.positions, space.limits)
            state, settled = space.advance(state, step), slack if decrement < _CONVERGED else None
    return state


@njit(cache=True, fastmath={"reassoc", "contract"})
def _step(hessian: Array, x: Array, damping: float, positions: Array, limits: Array) -> tuple[Array, float]:
    """Solve by Cholesky, in place: at this size LAPACK's call costs more than the work. Returns the step
    and its chi-squared.

    The damping keeps what nothing determines where it is. A joint that presses against its limit is held.
    """
    size = len(x)
    for joint in range(len(positions)):
        at, pull = positions[joint], x[6 + joint]
        if (at <= limits[0, joint] and pull < 0) or (at >= limits[1, joint] and pull > 0):
            hessian[6 + joint, 6 + joint] += 1e9
    for i in range(size):
        hessian[i, i] += damping
    _factorise(hessian)
    for i in range(size):
        for k in range(i):
            x[i] -= hessian[i, k] * x[k]
        x[i] /= hessian[i, i]
    largest, decrement = 0.0, 0.0
    for value in x:
        decrement += value * value
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            x[i] -= hessian[k, i] * x[k]
        x[i] /= hessian[i, i]
        largest = max(largest, abs(x[i]))
    for i in range(size):
        x[i] *= _LONGEST_STEP / max(largest, _LONGEST_STEP)
    return x, decrement


@njit(cache=True, fastmath={"reassoc", "contract"})
def inverse(matrix: Array) -> Array:
    """Of a small positive definite matrix, several times quicker than `np.linalg.inv`."""
    size, lower = len(matrix), matrix.copy()
    _factorise(lower)
    # Row j of `columns` is column j of the factor's inverse, so that every sum runs along a row.
    columns, result = np.zeros((size, size)), np.empty((size, size))
    for j in range(size):
        for i in range(j, size):
            rest = 1.0 if i == j else 0.0
            for k in range(np.uint32(j), np.uint32(i)):
                rest -= lower[i, k] * columns[j, k]
            columns[j, i] = rest / lower[i, i]
    for i in range(size):
        for j in range(i + 1):
            entry = 0.0
            for k in range(np.uint32(i), np.uint32(size)):
                entry += columns[i, k] * columns[j, k]
            result[i, j] = result[j, i] = entry
    return result


@njit(cache=True, fastmath={"reassoc", "contract"})
def _factorise(matrix: Array) -> None:
    """Write the Cholesky factor over the lower triangle."""
    for i in range(len(matrix)):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = rest / matrix[j, j] if j < i else np.sqrt(max(rest, 1e-9))
