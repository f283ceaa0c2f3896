"""One rigid part of a robot, in the forms that the self-filter and the distance search need."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from dspdh_ros.geometry import Array

GAP_UNIT = 0.0025
"""Metres in one step of a tabulated distance, so that 8 bits hold the largest margin."""
SLICE = 0.01
"""Metres along the axis between the radii of a profile."""
SLICES = 300
"""A profile has this many to either side of its frame's origin."""
_POINT_SPACING, _CLUSTER_SIZE = 0.01, 0.05
_FINEST_VOXEL, _MOST_VOXELS = 0.006, 100


@dataclass(frozen=True, eq=False)
class Solid:
    """In the frame of the link that carries it."""

    distances: Array
    """uint8: each voxel's distance from the solid in units of `GAP_UNIT`, 0 inside it, as far out as is needed."""
    grid_from_link: Array
    """(4, 4), to voxel indices."""
    points: Array
    """(N, 3) float32 on the surface, sorted into clusters."""
    links: Array
    """(N,): the link that each point belongs to."""
    counts: Array
    """(C,): the points in each cluster."""
    spheres: Array
    """(C, 4) float32: each cluster's centre and radius."""

    @classmethod
    def of(cls, points: Array, links: Array, reach: float) -> "Solid":
        """From dense points on its surface. Distances are tabulated up to `reach`."""
        voxel = max(_FINEST_VOXEL, float(np.ptp(points, axis=0).max() + 2 * reach) / _MOST_VOXELS)
        corner = points.min(0) - reach - 2 * voxel
        cells = ((points - corner) / voxel).astype(int)
        empty = np.ones(cells.max(0) + int(reach / voxel) + 4, bool)
        empty[tuple(cells.T)] = False
        distances = distance_transform_edt(empty) * voxel
        shell = distances < 1.5 * voxel
        distances[binary_fill_holes(shell) & ~shell] = 0
        grid_from_link = np.diag([1 / voxel] * 3 + [1])
        grid_from_link[:3, 3] = -corner / voxel

        kept = np.unique(_cell_keys(points - corner, _POINT_SPACING), return_index=True)[1]
        keys = _cell_keys(points[kept] - corner, _CLUSTER_SIZE)
        kept = kept[np.argsort(keys, kind="stable")]
        _, starts, counts = np.unique(np.sort(keys), return_index=True, return_counts=True)
        points = points[kept].astype(np.float32)
        centres = (np.minimum.reduceat(points, starts) + np.maximum.reduceat(points, starts)) / 2
        radii = np.maximum.reduceat(np.linalg.norm(points - np.repeat(centres, counts, axis=0), axis=1), starts)
        gaps = np.rint(distances / GAP_UNIT).clip(0, 255).astype(np.uint8)
        return cls(gaps, grid_from_link, points, links[kept], counts, np.column_stack([centres, radii]))


def _cell_keys(points: Array, size: float) -> Array:
    return np.asarray((points / size).astype(np.int64) @ (1, 1 << 20, 1 << 40))


def about_axis(points: Array, axis: Array) -> tuple[Array, Array]:
    """Each point's slice of a profile, and its distance from the axis, which passes through the origin."""
    along = points @ axis
    radii = np.linalg.norm(points - along[:, None] * axis, axis=1)
    return (np.floor(along / SLICE).astype(np.int64) + SLICES).clip(0, 2 * SLICES - 1), radii


def profile_of(points: Array, axis: Array) -> Array:
    """The largest radius in each slice, and 0 in the empty ones."""
    profile = np.zeros(2 * SLICES)
    np.maximum.at(profile, *about_axis(points, axis))
    return profile


def revolved(profile: Array, axis: Array, spacing: float = _FINEST_VOXEL) -> Array:
    """Points on the surface of the solid of revolution that has this profile."""
    padded, rings = np.pad(profile, 1), []
    for index in np.flatnonzero(profile):
        radius, low = profile[index], (index - SLICES) * SLICE
        rings += [(radius, low + SLICE * share) for share in (0.25, 0.75)]
        for neighbour, height in ((padded[index], low), (padded[index + 2], low + SLICE)):
            rings += [(inner, height) for inner in np.arange(neighbour, radius, spacing)]
    radii, heights = np.array(rings).T
    counts = np.ceil(2 * np.pi * radii / spacing).astype(int) + 1
    angles = np.concatenate([np.linspace(0, 2 * np.pi, count, False) for count in counts])
    circles = _circle(angles, axis)
    return np.asarray(circles * np.repeat(radii, counts)[:, None] + np.repeat(heights, counts)[:, None] * axis)


def outline_of(profile: Array, axis: Array) -> Array:
    """(N, 2, 3): the line segments of a ring round every third slice of a profile, to draw."""
    slices = np.flatnonzero(profile)[::-3]
    rings = _circle(np.linspace(0, 2 * np.pi, 17), axis) * profile[slices, None, None]
    rings += ((slices + 0.5 - SLICES) * SLICE)[:, None, None] * axis
    return np.stack([rings[:, :-1], rings[:, 1:]], 2).reshape(-1, 2, 3)


def _circle(angles: Array, axis: Array) -> Array:
    """Unit vectors across an axis."""
    return np.asarray(np.column_stack([np.cos(angles), np.sin(angles)]) @ np.linalg.svd(axis[None])[2][1:])
