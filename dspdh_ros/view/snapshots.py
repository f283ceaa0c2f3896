"""What the page shows of each image, and a bounded history of that."""

import bisect
import math
from typing import NamedTuple

import numpy as np

from dspdh_ros.cells.rig import CameraState
from dspdh_ros.geometry import Array, apply
from dspdh_ros.pipeline import Outcome, Pipeline
from dspdh_ros.pose import Pose
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import millimetres
from dspdh_ros.sensing.frames import BadFrame, elapsed

_MOST_POINTS = 60_000
"""Of one camera's cloud."""
HISTORY_BYTES = 256 * 2**20


class Cloud(NamedTuple):
    """One camera's image, thinned."""

    depth: Array
    """uint16 millimetres, of every `step`-th pixel."""
    on_robots: Array
    """Which of those pixels the self-filter gives to the robots, as packed bits."""
    step: int
    camera: Camera
    scale: float
    """The correction of the depth that the poses assume."""
    learnt: Array
    """(N, 3): the fixed scene near the robots, in this camera's frame."""


class Snapshot(NamedTuple):
    """The cell after one image, in the first camera's optical frame. Nothing in it changes afterwards."""

    number: int
    """Counted from 0, over all cameras."""
    seconds: float
    """Since the first image."""
    stamp: float
    clouds: list[Cloud | None]
    camera_poses: list[Array | None]
    camera_states: list[CameraState]
    poses: list[Pose]
    clearances: list[Clearance] | None
    outlines: list[tuple[str, Array]]
    warnings: list[dict[str, str]]
    faults: list[str]
    """What is wrong with the cameras or with this image, as the terminal says it."""

    @property
    def size(self) -> int:
        """Its bytes, or somewhat more."""
        arrays = [array for cloud in self.clouds if cloud for array in (cloud.depth, cloud.on_robots)]
        arrays += [lines for _, lines in self.outlines]
        arrays += [value for pose in self.poses for value in vars(pose).values() if isinstance(value, np.ndarray)]
        return 2048 + sum(array.nbytes + 256 for array in arrays)


def take_snapshot(pipeline: Pipeline, outcome: Outcome, before: Snapshot | None) -> Snapshot:
    """Call it on the pipeline's thread. The other cameras' clouds are carried over from the snapshot `before`."""
    cell, look, stamp = pipeline.cell, outcome.look, outcome.frame.origin.seconds
    states, camera_poses = list(cell.camera_states.values()), [np.eye(4), *list(cell.camera_poses.values())[1:]]
    clouds: list[Cloud | None] = [
        before.clouds[index] if before and look and state is not CameraState.SILENT else None
        for index, state in enumerate(states)
    ]
    clearances, outlines = None, []
    if look:
        step = math.ceil(math.sqrt(look.depth.size / _MOST_POINTS))
        depth, scale = millimetres(look.depth[::step, ::step].copy()), look.scale
        on_robots = np.packbits(np.zeros_like(depth) if cell.settings.keypoints_only else look.mask[::step, ::step])
        learnt = pipeline.monitor.learnt_points(outcome.camera)
        clouds[outcome.camera] = Cloud(depth, on_robots, step, look.corrected_camera, scale, learnt)
        first_from_camera = camera_poses[outcome.camera]
        if not cell.settings.keypoints_only:
            clearances = [_moved(clearance, first_from_camera) for clearance in look.clearances]
        if first_from_camera is not None:
            outlines = [(kind, apply(first_from_camera, lines)) for kind, lines in look.outlines()]
    number, seconds = 0, 0.0
    if before:  # several cameras may share a stamp
        same_time = len(states) > 1 and before.stamp - 1 < stamp <= before.stamp
        number, seconds = before.number + 1, before.seconds + (0 if same_time else elapsed(before.stamp, stamp))
    faults = list(pipeline.camera_faults().values())
    if isinstance(outcome.frame, BadFrame):
        faults.append(f"this image cannot be used: {outcome.frame.error}")
    poses, warnings = outcome.poses, outcome.warnings
    return Snapshot(number, seconds, stamp, clouds, camera_poses, states, poses, clearances, outlines, warnings, faults)


def _moved(clearance: Clearance, first_from_camera: Array | None) -> Clearance:
    if first_from_camera is None or clearance.point is None or clearance.robot_point is None:
        return clearance._replace(robot_point=None, point=None)
    robot_point, point = apply(first_from_camera, np.array([clearance.robot_point, clearance.point]))
    return clearance._replace(robot_point=robot_point, point=point)


class History:
    """A whole recording in bounded memory. When it is full, it keeps every second snapshot from then on, and so on.

    One thread may add while another reads.
    """

    def __init__(self, budget: int = HISTORY_BYTES) -> None:
        self.kept: list[Snapshot] = []
        self.stride = 1
        """One snapshot in so many is kept."""
        self.last: Snapshot | None = None
        """The last one is there too, whatever its number."""
        self._budget, self._size = budget, 0

    def add(self, snapshot: Snapshot) -> None:
        """The next one."""
        if snapshot.number % self.stride == 0:
            self.kept.append(snapshot)
            self._size += snapshot.size
        self.last = snapshot
        if self._size > self._budget:
            self.kept, self.stride = self.kept[::2], 2 * self.stride
            self._size = sum(kept.size for kept in self.kept)

    def at(self, field: str, value: float) -> Snapshot:
        """The last snapshot whose `number` or `seconds` is at most `value`, or else the first."""
        kept, last = self.kept, self.last
        if last and getattr(last, field) <= value:
            return last
        return kept[max(bisect.bisect_right(kept, value, key=lambda snapshot: getattr(snapshot, field)) - 1, 0)]
