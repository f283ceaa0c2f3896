"""The space that the robot takes up, as rigid bodies whose poses the estimator gives."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_fill_holes, distance_transform_edt

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import Mesh

_SAMPLES = 300_000
_NOISE_MARGIN = 0.05


class Solid(NamedTuple):
    """One body, in the frame of the link that carries it."""

    distances: Array
    """Of each voxel from the body, in metres, as far out as the margin can reach."""
    corner: Array
    voxel: float
    points: Array
    """Surface points about 1 cm apart."""
    links: Array
    """The link that each point belongs to."""
    sparse: Array
    """Surface points about `SPARSE` apart."""


SPARSE = 0.05


class Envelope:
    """Where the roll of a hand is not known, it stands for everything that the hand could be covering."""

    def __init__(self, robot: Robot, surface: Mesh, margin: float) -> None:
        self.robot, self._margin, kinematics = robot, margin, robot.kinematics
        points, links = surface.sample(_SAMPLES)
        loose = ~robot.shaping & kinematics.revolute
        # Slides that move no keypoint, such as fingers, ride on the body before them, over their whole travel.
        hinges = np.append(0, kinematics.variable_link[robot.shaping | loose])
        mimics = np.flatnonzero(np.isin(kinematics.tree.variable, np.flatnonzero(robot.shaping)))
        hinges = np.union1d(hinges, mimics)
        carriers = (kinematics.below[:, hinges] * (hinges + 1)).max(1) - 1
        for link in kinematics.variable_link[loose][::-1]:
            carriers[kinematics.below[:, link]] = link
        low, high = kinematics.span
        stops = [kinematics.forward(np.where(kinematics.revolute, 0, low + (high - low) * s)) for s in (0, 0.5, 1)]
        self._bodies: dict[int, tuple[Solid, Solid]] = {}
        for link in np.unique(carriers[links]).tolist():
            own = links[carriers[links] == link]
            local = [
                apply((np.linalg.inv(poses[link]) @ poses)[own], points[carriers[links] == link]) for poses in stops
            ]
            exact = swept = self._solid(np.vstack(local), np.tile(own, len(stops)))
            if link in kinematics.variable_link[loose]:
                turns = [rigid(kinematics.tree.axis[link] * angle) for angle in np.linspace(0, 2 * np.pi, 48, False)]
                swept = self._solid(
                    np.vstack([apply(turn, exact.points) for turn in turns]), np.tile(exact.links, len(turns))
                )
            self._bodies[link] = exact, swept

    def _solid(self, points: Array, links: Array) -> Solid:
        reach = self._margin + _NOISE_MARGIN
        voxel = max(0.007, float(np.ptp(points, axis=0).max() + 2 * reach) / 100)
        corner = points.min(0) - reach - 2 * voxel
        cells = ((points - corner) / voxel).astype(int)
        empty = np.ones(cells.max(0) + int(reach / voxel) + 4, bool)
        empty[tuple(cells.T)] = False
        distances = (distance_transform_edt(empty) * voxel).astype(np.float32)
        distances[binary_fill_holes(distances <= self._margin) & (distances > self._margin)] = 0
        dense, sparse = (_thinned(points - corner, spacing) for spacing in (0.012, SPARSE))
        return Solid(
            distances, corner, voxel, points[dense].astype(np.float32), links[dense], points[sparse].astype(np.float32)
        )

    def margin(self, pose: Pose) -> float:
        """The user's, and up to 5 cm more where the readings scatter further round the surface than a Kinect's."""
        return self._margin + min(max(7 * (pose.residual - 0.003), 0), _NOISE_MARGIN)

    def placed(self, pose: Pose) -> list[tuple[Solid, Array]]:
        """The bodies whose place is known, each with its `camera_from_body`."""
        return [
            (exact if np.isfinite(pose.link_poses[link, 0, 0]) else swept, pose.fitted_poses[link])
            for link, (exact, swept) in self._bodies.items()
            if np.isfinite(pose.fitted_poses[link, 0, 0])
        ]

    def is_whole(self, pose: Pose) -> bool:
        """Whether the place of every body is known."""
        return len(self.placed(pose)) == len(self._bodies)


def _thinned(points: Array, spacing: float) -> Array:
    """The index of one point in each cell of a grid."""
    return np.unique((points / spacing).astype(np.int64) @ (1, 1 << 20, 1 << 40), return_index=True)[1]
