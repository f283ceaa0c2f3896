"""The box in which a robot's base is looked for."""

import numpy as np

from dspdh_ros.detection.detector import Detector
from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.geometry import Array, apply
from dspdh_ros.tracking.finder import Finder


class Workspace:
    """A box in the first camera's optical frame, which can be asked about the image of any camera."""

    def __init__(self, corners: tuple[float, ...]) -> None:
        """`corners` are x, y and z in metres, of the low corner and then of the high one."""
        self._low, self._high = np.reshape(corners, (2, 3))
        self.first_from_camera = np.eye(4)
        """The pose of the camera that took the image at hand."""

    def holds(self, point: Array) -> bool:
        """Whether a point of that image's optical frame is inside."""
        place = apply(self.first_from_camera, point)
        return bool(((self._low <= place) & (place <= self._high)).all())

    def __call__(self, camera_from_base: Array) -> bool:
        return self.holds(camera_from_base[:3, 3])


def make_finder(fitter: Fitter, detector: Detector, corners: tuple[float, ...]) -> Finder:
    """A finder that looks only in the box with these `corners`, or everywhere if there are none."""
    return Finder(fitter, detector, Workspace(corners)) if corners else Finder(fitter, detector)


def workspace_of(finder: Finder) -> Workspace | None:
    """The box that a finder was made with."""
    return finder.in_workspace if isinstance(finder.in_workspace, Workspace) else None
