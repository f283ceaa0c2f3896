"""Where a cell's cameras are, and which of them can be used."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.tracking.track import Track

_KNOCKED, _COVERED, _SILENT = 0.3, 0.4, 0.6
"""Seconds for which a camera must contradict the others, miss what they see, or send nothing, before it is named."""
_CORNERS = 0.3 * np.vstack([np.eye(3), -np.eye(3)])
"""Points round a robot's base, which stand for it when a camera's pose is fitted to several robots."""
_REFITTED = 0.1
"""Seconds between those fits."""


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


class Rig:
    """The cell's frame is where the first camera was at the start.

    Each track refines the cameras' poses for its own use, since depth is never true enough for one rigid pose to suit
    robots that stand metres apart. The rig holds the poses that suit all tracks best.
    """

    def __init__(self, cameras: int) -> None:
        self._mounts = [_Mount(np.eye(4)), *(_Mount() for _ in range(cameras - 1))]
        self._refitted = -np.inf
        self.pivot: Array | None = None
        """The middle of the robots that tie the cameras together."""

    def __len__(self) -> int:
        return len(self._mounts)

    def camera_from_cell(self, camera: int) -> Array | None:
        """None while the camera is not placed."""
        return self._mounts[camera].camera_from_cell

    def restart_clock(self) -> None:
        """Keep the poses through a jump of the stamps."""
        self._refitted = -np.inf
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

    def suggestion_error(self, camera: int) -> float:
        """Metres by which a suggested pose misplaces the robots. It is 0 where there is nothing to compare."""
        mount, first = self._mounts[camera], self._mounts[0].camera_from_cell
        if mount.suggested is None or mount.camera_from_cell is None or first is None or self.pivot is None:
            return 0.0
        return float(np.linalg.norm(apply(mount.suggested @ mount.camera_from_cell - first, self.pivot)))

    def place(self, camera: int, camera_from_cell: Array) -> None:
        """Take a camera in, at a pose that is good to a few centimetres."""
        mount = self._mounts[camera]
        mount.camera_from_cell, mount.knocked = camera_from_cell, False
        mount.displaced_since = mount.blind_since = np.inf

    def restart_from_first(self) -> None:
        """Make the first camera's frame the cell's again, and have the others placed anew."""
        for mount in self._mounts[1:]:
            mount.camera_from_cell = None
        self.place(0, np.eye(4))

    def refit(self, tracks: Sequence[Track], time: float) -> None:
        """Fit each camera's pose to those of the tracks that it shares with another camera."""
        shared = [track for track in tracks if len(track.views) > 1]
        if not shared or time - self._refitted < _REFITTED:
            return
        self._refitted, self.pivot = time, np.mean([track.belief.state.base[:3, 3] for track in shared], axis=0)
        for camera, mount in enumerate(self._mounts):
            if own := [track for track in shared if camera in track.views]:
                points = [track.belief.state.base[:3, 3] + _CORNERS for track in own]
                seen = np.vstack([apply(track.views[camera], p) for track, p in zip(own, points, strict=True)])
                mount.camera_from_cell = align(np.vstack(points), seen, np.ones(len(seen)))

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
