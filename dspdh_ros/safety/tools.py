"""Finding an undeclared tool: the surface that is joined to a flange, and to nothing else.

The flange's roll is often not known, so the tool is kept as a solid of revolution about the last joint's axis.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array, apply
from dspdh_ros.safety.changes import continues
from dspdh_ros.safety.grid import Grid
from dspdh_ros.safety.solid import profile_of

_LONGEST, _WIDEST = 0.6, 0.3
"""Metres along the axis and from it. A surface that goes further is a table or a person that touches the flange."""
_JOINED, _GAP_CELLS = 0.03, 3
"""Metres and cells across which readings count as one thing: dark parts and thin fingers leave gaps."""
_FEWEST_CELLS = 8


def tool_profile(
    depth: Array, grid: Grid, on_flange: Array, open_cells: Array, flange_from_camera: Array, axis: Array
) -> Array | None:
    """The profile of what one frame shows joined to the `on_flange` cells through the `open_cells`.

    It is all zeros if there is nothing, and None if that is too large to be a tool.
    """
    smooth = _joined(depth, grid.rays, on_flange, open_cells, flange_from_camera, axis)
    if not smooth.size:
        return None
    cells = (smooth > 0) & ((smooth > 0)[open_cells].sum() >= _FEWEST_CELLS)
    return profile_of(apply(flange_from_camera, grid.points(smooth, cells)), axis)


def steady_profile(profiles: Sequence[Array]) -> Array:
    """The median radius of each slice that enough frames showed. A slice that a frame does not show may be hidden."""
    stack = np.array(profiles)
    steady = np.flatnonzero((stack > 0).sum(0) >= max(3, len(stack) // 8))
    profile = np.zeros(stack.shape[1])
    if len(steady):
        span = np.arange(steady[0], steady[-1] + 1)
        profile[span] = np.interp(span, steady, [np.median(radii[radii > 0]) for radii in stack.T[steady]])
    return profile


@njit(cache=True, nogil=True)
def _joined(depth: Array, rays: Array, seeds: Array, open_cells: Array, m: Array, axis: Array) -> Array:
    """The smoothed depth of the cells that a flood from the seeds reaches; an empty image if it goes too far."""
    rows, columns = depth.shape
    smooth, tried = np.zeros((rows, columns), np.float32), seeds.copy()
    queue = [(v, u) for v, u in np.argwhere(seeds)]
    while queue:
        v, u = queue.pop()
        total, count = 0.0, 0
        for row in range(max(v - 1, 0), min(v + 2, rows)):
            for column in range(max(u - 1, 0), min(u + 2, columns)):
                if continues(depth[v, u], depth[row, column]):
                    total, count = total + depth[row, column], count + 1
        if count < 4:  # a flying pixel
            continue
        z = smooth[v, u] = total / count
        along = length = 0.0
        for k in range(3):
            coordinate = (m[k, 0] * rays[v, u, 0] + m[k, 1] * rays[v, u, 1] + m[k, 2]) * z + m[k, 3]
            along, length = along + coordinate * axis[k], length + coordinate**2
        if abs(along) > _LONGEST or length - along**2 > _WIDEST**2:
            return smooth[:0]
        for row in range(max(v - _GAP_CELLS, 0), min(v + _GAP_CELLS + 1, rows)):
            for column in range(max(u - _GAP_CELLS, 0), min(u + _GAP_CELLS + 1, columns)):
                if open_cells[row, column] and not tried[row, column] and abs(depth[row, column] - z) < _JOINED:
                    tried[row, column] = True
                    queue.append((row, column))
    return smooth
