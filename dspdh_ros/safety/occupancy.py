"""Where somebody could be, by one image, and where it shows that nobody is."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.safety.changes import BLANK, FIXED, HOLE, IN_MARGIN, Changes, classify, find_changes
from dspdh_ros.safety.envelope import PlacedEnvelope
from dspdh_ros.safety.fixed_scene import SceneView
from dspdh_ros.safety.grid import Grid, opened
from dspdh_ros.safety.segments import FreeSpace, Limit, Segments, segments_of
from dspdh_ros.safety.self_filter import nearness, robot_cover
from dspdh_ros.safety.shadows import STANDING, ShadowWatch
from dspdh_ros.safety.solid import GAP_UNIT

_HIDDEN, _NO_READINGS, _VIEW_EDGE = map(list(Limit).index, (Limit.HIDDEN, Limit.NO_READINGS, Limit.VIEW_EDGE))


class Occupancy:
    """One image against the fixed scene. Everything that it gives out is in true metres."""

    def __init__(
        self,
        depth: Array,
        scale: float,
        grid: Grid,
        view: SceneView,
        robots: Sequence[PlacedEnvelope],
        scatter: Sequence[float],
        zones: Array,
        limit: float,
    ) -> None:
        """`depth` is the raw image on the coarse grid, and `scale` corrects it. At least one robot must be placed.

        `scatter` is by solid, `zones` take points to boxes of -1 to 1, and nothing further than `limit` matters.
        """
        self.grid, self._depth, self._scale, self._view = grid, depth, np.float32(scale), view
        depths = np.concatenate([robot.spheres[:, 2] for robot in robots if robot.solids])
        self._robot_depth = max(float(depths.mean()), 0.3)
        self._range = np.array([max(depths.min() - limit - 0.05, 0), depths.max() + limit + 0.05], float)
        self.scatter = np.rint(np.array(scatter) / GAP_UNIT).astype(np.int64)
        near, self._cover = nearness(robots, depth * self._scale, self.grid), robot_cover(robots, self.grid)
        scene, raw_zones = (view.near, view.far, view.reliable), zones * (scale, scale, scale, 1)
        classes = classify(depth, self.grid.rays, scene, near.gap, near.solid, self.scatter, self._cover, raw_zones)
        noise = max(robot.noise for robot in robots)
        self.changes = find_changes(classes, depth, self.grid.pitch, self._robot_depth, noise)
        self.intruding = (classes == IN_MARGIN) & (self.changes.patches > 0)
        """The cells within a robot's margin that show something else."""
        self.touched = np.unique(near.solid[self.intruding])
        """The solids in whose margins they lie."""

    def add_shadows(self, watch: ShadowWatch, camera_from_base: Array, seconds: float) -> None:
        """Work out the hidden space. Call it once, before anything below; `seconds` is the time since the last."""
        up = camera_from_base[:3, 2]
        plane = np.append(up * self._scale, -up @ camera_from_base[:3, 3])
        depths = self._robot_depth, float(self._range[1])
        shadows = watch.update(self.changes, self._depth, self._view.near, self.grid, plane, depths, seconds)
        self._end = shadows.end * self._scale
        self._seen, self._front, self._limits = _combine(self.changes, shadows.front, self._view.border, self._scale)

    @cached_property
    def seen(self) -> Segments:
        """The readings of what does not belong, as segments of no length."""
        return segments_of(self._seen, self._seen, self._limits, self.grid, 1, self._range)

    def possible(self, block: int) -> Segments:
        """All the places where somebody could be, in blocks of that many cells."""
        return segments_of(self._front, self._end, self._limits, self.grid, block, self._range)

    @cached_property
    def free(self) -> FreeSpace:
        """For the other cameras. A shadow of a robot counts as free as far as nothing leads into it."""
        classes = self.changes.classes
        blind = opened((classes == BLANK) | (classes == HOLE))
        return FreeSpace(_free_depth(self._front, self._depth, classes, blind, self._scale), self.grid)


@njit(cache=True, nogil=True)
def _combine(changes: Changes, shadow: Array, border: Array, scale: float) -> tuple[Array, Array, Array]:
    """By cell: the depth of what is seen, that from which somebody could be there, and the `Limit`'s index."""
    patches, front, surface = changes.patches, changes.front, changes.surface
    seen, start = np.empty_like(front), np.empty_like(front)
    limits = np.empty(front.shape, np.uint8)
    for v in range(front.shape[0]):
        for u in range(front.shape[1]):
            seen[v, u] = front[v, u] * scale if surface[v, u] else np.inf
            start[v, u] = 0 if border[v, u] else (front[v, u] if patches[v, u] else shadow[v, u]) * scale
            limits[v, u] = _VIEW_EDGE if border[v, u] else _NO_READINGS if start[v, u] <= 0 else _HIDDEN
    return seen, start, limits


@njit(cache=True, nogil=True)
def _free_depth(front: Array, depth: Array, classes: Array, blind: Array, scale: float) -> Array:
    """Too little lies just behind a fixed surface to hide a hand."""
    free = front.copy()
    for v in range(depth.shape[0]):
        for u in range(depth.shape[1]):
            if blind[v, u]:
                free[v, u] = 0
            elif classes[v, u] == FIXED:
                free[v, u] = min(free[v, u], depth[v, u] * scale + 2 * STANDING)
    return free
