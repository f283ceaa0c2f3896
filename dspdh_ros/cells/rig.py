"""Where a cell's cameras are, and which of them can be used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.text_enum import TextEnum
from dspdh_ros.tracking.track import Track

_KNOCKED = 0.3
"""Seconds for which a camera must contradict the others to count as knocked."""
_COVERED = 0.4
"""Seconds for which a camera must miss what the others see to count as covered."""
_SILENT = 0.6
"""Seconds for which a camera must send nothing to count as silent."""
_CORNERS = 0.3 * np.vstack([np.eye(3), -np.eye(3)])
"""Points round a robot's base, which stand for it when a camera's pose is fitted to several robots."""
_REFIT_PERIOD = 0.1
"""Seconds between those fits."""


class CameraState(TextEnum):
    """Compares equal to its text. Only a camera that is `ok` has a part in the estimate."""

    OK = "ok"
    SILENT = "silent"
    COVERED = "covered"
    KNOCKED = "knocked"
    NOT_PLACED = "not_placed"


@dataclass
class _Mount:
    """What is known of one camera. The times are on the cell's clock."""

    camera_from_cell: Array | None = None
    suggested: Array | None = None
    """The latest `first_from_camera` that TF or a calibration gave. Each is tried once."""
    knocked: bool = False
    last_image: float = 0.0
    displaced_since: float = np.inf
    blind_since: float = np.inf


class Rig:
    """The poses and states of the cameras. The cell's frame is where the first camera was at the start.

    Each track refines the cameras' poses for its own use, since depth is never true enough for one rigid pose to suit
    robots that stand metres apart. The rig holds the poses that suit all tracks best.
    """

    def __init__(self, cameras: int) -> None:
        self._mounts = [_Mount(np.eye(4)), *(_Mount() for _ in range(cameras - 1))]
        self._last_refit = -np.inf
        self.pivot: Array | None = None
        """The mean position, in the cell's frame, of the robots that several cameras have seen."""

    def __len__(self) -> int:
        return len(self._mounts)

    def camera_from_cell(self, camera: int) -> Array | None:
        """A camera's 4x4 pose, or None while it is not known."""
        return self._mounts[camera].camera_from_cell

    def restart_clock(self) -> None:
        """Reset the timers after a jump of the stamps. The poses are kept."""
        self._last_refit = -np.inf
        for mount in self._mounts:
            mount.last_image = 0.0
            mount.displaced_since = mount.blind_since = np.inf

    def suggest(self, camera: int, first_from_camera: Array) -> bool:
        """Place a camera where TF or a calibration has it, unless that was tried. Return whether it was placed."""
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
        """Start to use a camera, at a pose that is good to a few centimetres."""
        mount = self._mounts[camera]
        mount.camera_from_cell = camera_from_cell
        mount.knocked = False
        mount.displaced_since = mount.blind_since = np.inf

    def restart_from_first(self) -> None:
        """Make the first camera's frame the cell's again, and have the others placed anew."""
        for mount in self._mounts[1:]:
            mount.camera_from_cell = None
        self.place(0, np.eye(4))

    def refit(self, tracks: Sequence[Track], time: float) -> None:
        """Fit each camera's pose to the tracks that it shares with the cameras before it."""
        shared = [track for track in tracks if len(track.looks) > 1]
        if not shared or time - self._last_refit < _REFIT_PERIOD:
            return
        self._last_refit = time
        self.pivot = np.mean([track.base[:3, 3] for track in shared], axis=0)
        for camera, mount in enumerate(self._mounts):
            in_cell, seen = [], []
            for track in shared:
                first = min(track.looks)
                if camera in track.looks and first < camera and (known := self.camera_from_cell(first)) is not None:
                    in_cell.append(apply(np.linalg.solve(known, track.camera_from_base(first)), _CORNERS))
                    seen.append(apply(track.camera_from_base(camera), _CORNERS))
            if seen:
                mount.camera_from_cell = align(np.vstack(in_cell), np.vstack(seen), np.ones(len(seen) * len(_CORNERS)))

    def note(self, camera: int, time: float, displaced: bool, blind: bool) -> bool:
        """Record what an image showed. Return whether the camera now counts as knocked, and so has no pose.

        It is `displaced` if it shows a tracked robot's place empty, and `blind` if it sees none of what it should.
        """
        mount = self._mounts[camera]
        mount.last_image = time
        mount.displaced_since = min(mount.displaced_since, time) if displaced else np.inf
        mount.blind_since = min(mount.blind_since, time) if blind else np.inf
        if time - mount.displaced_since < _KNOCKED:
            return False
        mount.camera_from_cell = None
        mount.knocked = True
        mount.displaced_since = np.inf
        return True

    def is_in_doubt(self, camera: int) -> bool:
        """Whether a camera's pose is unknown, or its latest image contradicted that pose."""
        mount = self._mounts[camera]
        return mount.camera_from_cell is None or mount.displaced_since < np.inf

    def state(self, camera: int, now: float) -> CameraState:
        """A camera's state at `now`, the time of the cell's newest image."""
        mount = self._mounts[camera]
        if now - mount.last_image > _SILENT:
            return CameraState.SILENT
        if mount.camera_from_cell is None:
            return CameraState.KNOCKED if mount.knocked else CameraState.NOT_PLACED
        return CameraState.COVERED if now - mount.blind_since >= _COVERED else CameraState.OK
