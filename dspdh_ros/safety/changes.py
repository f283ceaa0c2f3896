"""Finding what differs from the fixed scene in one image, and telling it from the sensor's noise.

Each cell is first classed by itself. Changed cells then count only where they form a patch, because flying pixels and
lost readings are scattered or lie in thin lines. A patch spreads into doubtful cells that continue its surface.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.safety.self_filter import OFF_ROBOT

FIXED, BLANK, ROBOT, EXCUSED, IN_ZONE, DOUBTFUL, IN_MARGIN, NEW, REVEALED, HOLE = range(10)
"""The classes of cells.

| | |
|---|---|
| FIXED | The reading of the fixed scene |
| BLANK | No reading, and the scene had none to rely on |
| ROBOT | A reading on a robot |
| EXCUSED | No reading, where a robot or an ignored zone explains that |
| IN_ZONE | A changed reading in an ignored zone |
| DOUBTFUL | A reading where the scene is not known |
| IN_MARGIN | A new reading within a robot's margin, but further from its surface than its own readings scatter |
| NEW | A reading before the fixed scene |
| REVEALED | A reading behind it: a part of the scene has gone |
| HOLE | No reading, where the scene steadily had one |
"""
SCENE_TOLERANCE = np.float32(0.02)
"""Metres by which a reading must be nearer than the scene's noise allows."""
_SMALLEST_PATCH, _HAND_END_ON = 8e-4, 40e-4
"""Square metres of new readings that count: about two fingers, and with a noisy camera up to a hand seen end on."""
_QUIET = 0.0025
"""Metres of noise above which a camera's own blobs outgrow the smallest patch."""
_FEWEST_ON_SURFACE = 4
"""Of the nine cells round a reading, itself included."""
_WEAK_EVIDENCE = 0.3
"""The weight of holes and of readings behind the scene in that area. Sensors give many small patches of both."""


class Changes(NamedTuple):
    """Images on the coarse grid."""

    classes: Array
    patches: Array
    """int32: each cell's patch, counted from 1; 0 where there is none."""
    areas: Array
    """Square metres of each patch, by its number. Those nearer than the robots are counted at the robots' depth."""
    front: Array
    """In a patch, the depth from which the cell's ray may be occupied: 0 in the middle of a hole."""
    surface: Array
    """The cells of patches whose readings lie on a surface, and are not flying pixels."""


def find_changes(classes: Array, depth: Array, pitch: float, robot_depth: float, noise: float) -> Changes:
    """The patches among the classed cells. `noise` is the median residual of the readings on the robots."""
    smallest = min(_SMALLEST_PATCH * max(noise / _QUIET, 1) ** 2, _HAND_END_ON)
    patches, areas = _label_patches(classes, depth, pitch, robot_depth, smallest)
    return Changes(classes, patches, areas, *_fronts(patches, depth))


@njit(cache=True, nogil=True, error_model="numpy")
def classify(
    depth: Array,
    rays: Array,
    scene: tuple[Array, Array, Array],
    gaps: Array,
    solids: Array,
    scatter: Array,
    cover: Array,
    zones: Array,
) -> Array:
    """Each cell's class. `scatter` is by solid, in the gaps' unit; `zones` take the raw points to boxes of -1 to 1."""
    near, far, reliable = scene
    classes = np.empty(depth.shape, np.uint8)
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            z = depth[v, u]
            is_new = z < abs(near[v, u]) - SCENE_TOLERANCE
            if z <= 0:
                kind = EXCUSED if cover[v, u] else HOLE if reliable[v, u] else BLANK
            elif gaps[v, u] != OFF_ROBOT:
                off_surface = gaps[v, u] > scatter[solids[v, u]]
                kind = ROBOT if not off_surface else IN_MARGIN if is_new else FIXED if near[v, u] > 0 else ROBOT
            else:
                kind = NEW if is_new else DOUBTFUL if near[v, u] <= 0 else REVEALED if z > far[v, u] else FIXED
            if kind >= IN_MARGIN:
                start, end = (z, z) if kind <= NEW else (near[v, u], z) if kind == REVEALED else (0.0, far[v, u])
                for n in range(len(zones)):
                    if _crosses_box(zones, n, rays[v, u, 0], rays[v, u, 1], start, end):
                        kind = IN_ZONE if z > 0 else EXCUSED
            classes[v, u] = kind
    return classes


@njit(cache=True, inline="always", error_model="numpy")
def _crosses_box(boxes: Array, n: int, x: float, y: float, start: float, end: float) -> bool:
    for axis in range(3):
        slope, offset = boxes[n, axis, 0] * x + boxes[n, axis, 1] * y + boxes[n, axis, 2], boxes[n, axis, 3]
        a, b = (-1 - offset) / slope, (1 - offset) / slope
        start, end = max(start, min(a, b)), min(end, max(a, b))
    return start <= end


@njit(cache=True, inline="always")
def continues(z: float, other: float) -> bool:
    """Whether the readings of two neighbouring cells lie on one surface."""
    return abs(z - other) < 0.012 + 0.008 * z


@njit(cache=True)
def _is_core(classes: Array, depth: Array, v: int, u: int) -> bool:
    """Whether a changed cell, two or more from the image's edge, is in the middle of a patch."""
    changed = surface = lost = 0
    for row in range(v - 1, v + 2):
        for column in range(u - 1, u + 2):
            kind = classes[row, column]
            changed, lost = changed + (kind >= NEW), lost + (kind in (BLANK, EXCUSED))
            surface += (IN_MARGIN <= kind <= NEW) and continues(depth[v, u], depth[row, column])
    if surface == 9:
        return True
    # Six make a surface that is two cells wide. Dark cloth gives fewer, with no readings between them.
    if changed < 9 and (classes[v, u] != NEW or surface < (4 if changed + lost == 9 else 6)):
        return False
    for row in range(v - 2, v + 3):
        for column in range(u - 2, u + 3):
            if classes[row, column] == ROBOT or classes[row, column] == IN_MARGIN:  # a robot's rim is always noisy
                return False
    return True


@njit(cache=True)
def _in_block(classes: Array, v: int, u: int) -> bool:
    """Whether a cell is one of two by two changed ones."""
    for row in range(max(v - 1, 0), min(v + 1, classes.shape[0] - 1)):
        for column in range(max(u - 1, 0), min(u + 1, classes.shape[1] - 1)):
            upper = min(classes[row, column], classes[row, column + 1])
            if min(upper, classes[row + 1, column], classes[row + 1, column + 1]) >= NEW:
                return True
    return False


@njit(cache=True, nogil=True)
def _label_patches(
    classes: Array, depth: Array, pitch: float, robot_depth: float, smallest: float
) -> tuple[Array, Array]:
    rows, columns = classes.shape
    core = np.zeros((rows, columns), np.bool_)
    for v in range(2, rows - 2):
        for u in range(2, columns - 2):
            core[v, u] = classes[v, u] >= IN_MARGIN and _is_core(classes, depth, v, u)
    patches, queue = np.zeros((rows, columns), np.int32), np.empty((rows * columns, 2), np.int32)
    areas = [0.0]
    for top in range(rows):
        for left in range(columns):
            if not core[top, left] or patches[top, left]:
                continue
            patches[top, left], queue[0, 0], queue[0, 1] = len(areas), top, left
            done, count, area, evidence = 0, 1, 0.0, 0.0
            while done < count:
                v, u, done = queue[done, 0], queue[done, 1], done + 1
                z = depth[v, u]
                size = (pitch * max(z, robot_depth)) ** 2
                area += size
                if classes[v, u] >= IN_MARGIN:
                    evidence += size * (1.0 if classes[v, u] <= NEW else _WEAK_EVIDENCE)
                # A surface is followed across lost readings.
                beside = depth[max(v - 1, 0), u] * depth[min(v + 1, rows - 1), u]
                reach = 1 if z <= 0 or beside * depth[v, max(u - 1, 0)] * depth[v, min(u + 1, columns - 1)] > 0 else 2
                for row in range(max(v - reach, 0), min(v + reach + 1, rows)):
                    for column in range(max(u - reach, 0), min(u + reach + 1, columns)):
                        kind = classes[row, column]
                        if kind < IN_ZONE or patches[row, column]:
                            continue
                        adjoins = abs(row - v) <= 1 and abs(column - u) <= 1
                        if (
                            (adjoins and core[v, u] and kind >= NEW)
                            or (adjoins and kind == HOLE and _in_block(classes, row, column))
                            or (kind != HOLE and z > 0 and continues(z, depth[row, column]))
                        ):
                            patches[row, column], queue[count, 0], queue[count, 1] = len(areas), row, column
                            count += 1
            if evidence >= smallest:
                areas.append(area)
            else:
                for n in range(count):
                    patches[queue[n, 0], queue[n, 1]] = -1
    return np.maximum(patches, np.int32(0)), np.array(areas)


@njit(cache=True, nogil=True)
def _fronts(patches: Array, depth: Array) -> tuple[Array, Array]:
    """A reading is averaged over its surface. A hole beside readings is the rim of what they show."""
    rows, columns = depth.shape
    front, surface = np.zeros((rows, columns), np.float32), np.zeros((rows, columns), np.bool_)
    for v in range(rows):
        for u in range(columns):
            if patches[v, u]:
                z, total, count, least = depth[v, u], 0.0, 0, np.inf
                for row in range(max(v - 1, 0), min(v + 2, rows)):
                    for column in range(max(u - 1, 0), min(u + 2, columns)):
                        other = depth[row, column]
                        if patches[row, column] and other > 0:
                            least = min(least, other)
                            if continues(z, other):
                                total, count = total + other, count + 1
                front[v, u] = total / count if count else least if least < np.inf else 0.0
                surface[v, u] = count >= _FEWEST_ON_SURFACE
    return front, surface
