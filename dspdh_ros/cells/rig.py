"""Where a cell's cameras are, and which of them can be used."""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from dspdh_ros.estimation.error_model import POINT_BOUND
from dspdh_ros.estimation.motion import Belief
from dspdh_ros.estimation.priors import CAMERA_POSE_SPREAD
from dspdh_ros.geometry import Array, rigid

_KNOCKED, _COVERED, _SILENT = 0.3, 0.4, 0.6
"""Seconds for which a camera must contradict the others, miss what they see, or send nothing, before it is named."""
_CAUTION = 2.0
"""The factor on the filter's bound on a camera's pose, since a camera repeats its errors from image to image."""


class CameraState(str, Enum):
    """Compares equal to its text. Only a camera that is `ok` has a part in the estimate."""

    OK = "ok"
    SILENT = "silent"
    COVERED = "covered"
    KNOCKED = "knocked"
    NOT_PLACED = "not_placed"

    def __str__(self) -> str:
        return self.value


@dataclass
class _Mount:
    camera_from_cell: Array | None = None
    suggested: Array | None = None
    """The latest `first_from_camera` that TF or a calibration gave. Each is tried once."""
    knocked: bool = False
    heard: float = 0.0
    displaced_since: float = np.inf
    blind_since: float = np.inf
    turn_bound: float = 0.0
    place_bound: float = 0.0
    pivot: Array | None = None
    """The 95% bounds on its pose relative to the first camera, and the point of the cell at which they hold."""


class Rig:
    """The cell's frame is where the first camera was at the start. Every tracked robot refines the poses."""

    def __init__(self, cameras: int) -> None:
        self._mounts = [_Mount(np.eye(4)), *(_Mount() for _ in range(cameras - 1))]

    def __len__(self) -> int:
        return len(self._mounts)

    def camera_from_cell(self, camera: int) -> Array | None:
        """None while the camera is not placed."""
        return self._mounts[camera].camera_from_cell

    def restart_clock(self) -> None:
        """Keep the poses through a jump of the stamps."""
        for mount in self._mounts:
            mount.heard, mount.displaced_since, mount.blind_since = 0.0, np.inf, np.inf

    def suggest(self, camera: int, first_from_camera: Array) -> bool:
        """Place a camera where TF or a calibration has it, unless that has been tried. Returns whether it was."""
        mount, first = self._mounts[camera], self._mounts[0].camera_from_cell
        if first is None or (mount.suggested is not None and abs(mount.suggested - first_from_camera).max() < 1e-4):
            return False
        mount.suggested = first_from_camera
        self.place(camera, np.linalg.solve(first_from_camera, first))
        return True

    def place(self, camera: int, camera_from_cell: Array) -> None:
        """Take a camera in, at a pose that is good to about a centimetre."""
        mount = self._mounts[camera]
        mount.camera_from_cell, mount.knocked = camera_from_cell, False
        mount.displaced_since = mount.blind_since = np.inf
        for other in self._mounts[1:] if camera == 0 else [mount]:
            other.turn_bound, other.place_bound = _bounds(np.diag(CAMERA_POSE_SPREAD**2))
            other.pivot = None

    def restart_from_first(self) -> None:
        """Make the first camera's frame the cell's again, and have the others placed anew."""
        for mount in self._mounts[1:]:
            mount.camera_from_cell = None
        self.place(0, np.eye(4))

    def refine(self, belief: Belief) -> None:
        """Take the errors that a robot's latest correction found out of the cameras' poses."""
        if belief.camera_errors is None or len(self) == 1:
            return
        base, count = belief.state.base, len(self)
        blocks, base_from_cell = belief.camera_covariance.reshape(count, 6, count, 6), np.linalg.inv(base)
        for camera, (mount, error) in enumerate(zip(self._mounts, belief.camera_errors, strict=True)):
            if mount.camera_from_cell is None:
                continue
            mount.camera_from_cell = mount.camera_from_cell @ base @ rigid(error[:3], error[3:]) @ base_from_cell
            if camera and belief.camera in (0, camera):
                turn, place = _bounds(blocks[camera, :, camera] + blocks[0, :, 0] - 2 * blocks[0, :, camera])
                if _CAUTION * place < mount.place_bound:
                    mount.turn_bound, mount.place_bound, mount.pivot = _CAUTION * turn, _CAUTION * place, base[:3, 3]

    def bounds(self, camera: int, other: int, base: Array, reach: Array) -> tuple[Array, float]:
        """What the two cameras' poses add to the bounds of points that are `reach` metres from a robot's `base`, and
        to those of orientations."""
        places, turn = np.zeros(len(reach)), 0.0
        for mount in (self._mounts[camera], self._mounts[other]):
            lever = reach + (0 if mount.pivot is None else np.linalg.norm(base - mount.pivot))
            places = np.hypot(places, np.hypot(mount.place_bound, mount.turn_bound * lever))
            turn = float(np.hypot(turn, mount.turn_bound))
        return places, turn

    def note(self, camera: int, time: float, displaced: bool, blind: bool) -> bool:
        """Book what an image showed. Returns whether the camera has thereby lost its place."""
        mount = self._mounts[camera]
        mount.heard = time
        mount.displaced_since = min(mount.displaced_since, time) if displaced else np.inf
        mount.blind_since = min(mount.blind_since, time) if blind else np.inf
        if time - mount.displaced_since < _KNOCKED:
            return False
        mount.camera_from_cell, mount.knocked, mount.displaced_since = None, True, np.inf
        return True

    def is_in_doubt(self, camera: int) -> bool:
        """Whether it is not placed, or its latest image contradicted its place."""
        mount = self._mounts[camera]
        return mount.camera_from_cell is None or mount.displaced_since < np.inf

    def state(self, camera: int, now: float) -> CameraState:
        """At the time of the cell's newest image."""
        mount = self._mounts[camera]
        if now - mount.heard > _SILENT:
            return CameraState.SILENT
        if mount.camera_from_cell is None:
            return CameraState.KNOCKED if mount.knocked else CameraState.NOT_PLACED
        return CameraState.COVERED if now - mount.blind_since >= _COVERED else CameraState.OK


def _bounds(covariance: Array) -> tuple[float, float]:
    """Of the turn and of the move in a 6x6 covariance."""
    turn, move = POINT_BOUND * np.sqrt(np.diag(covariance).reshape(2, 3).sum(1).clip(0))
    return float(turn), float(move)
