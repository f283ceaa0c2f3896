"""Depth image to pose, for one robot and one camera."""

from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.calibration_file import Calibration, as_transform
from dspdh_ros.camera_mounts import fixed_pose
from dspdh_ros.cells.fusion import forecast, fused_pose
from dspdh_ros.cells.tracker import CellTracker
from dspdh_ros.cells.workspace import make_finder
from dspdh_ros.detection.detector import Detector
from dspdh_ros.detection.growth import grower_of
from dspdh_ros.detection.motion import Shot
from dspdh_ros.detection.oriented_points import reduced
from dspdh_ros.errors import ModelError
from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.geometry import Array, look_at
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import open_runtime
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import as_depth
from dspdh_ros.sensing.frames import NOMINAL_GAP
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import Settings, StreamSettings
from dspdh_ros.stopwatch import Stopwatch
from dspdh_ros.tracking.empty_image import why_empty
from dspdh_ros.tracking.report import keypoint_pose
from dspdh_ros.tracking.tracker import Result, Tracker
from dspdh_ros.tracking.voter import Voter

_CONVINCING = 0.72
"""With keypoints only: the mean height that the strongest two thirds of the peaks need. The others may be hidden."""


class Estimator:
    """Follows one robot in the frames of one camera. Use it from one thread at a time.

    `model` is a shipped model's name, a model folder, or a robot's description: a URDF, xacro or robot file, or the
    text of a URDF. `depth_unit` is the metres per count of integer depth, and `settings` are the other fields of
    `Settings`.
    """

    def __init__(self, model: str | Path = "baxter", *, depth_unit: float = 0.001, **settings: Any) -> None:
        self.depth_unit = StreamSettings(depth_unit=depth_unit).depth_unit
        self.settings = Settings(str(model), **settings)
        self.model = Model.load(model)
        self.robot = self.model.robot
        if self.model.general and self.settings.keypoints_only:
            raise ModelError(
                f"keypoints_only needs a network that was trained for {self.robot.name}: see `dspdh train`"
            )
        path = self.settings.calibration
        self.base_from_camera = fixed_pose(Calibration.load(path), self.robot.kinematics) if path else None
        runtime = open_runtime(
            self.model, self.settings.device, self.settings.threads, self.settings.cpu_precision == "auto"
        )
        self.device = runtime.device
        self.stopwatch = Stopwatch()
        self.detector = Detector(self.model, runtime, self.stopwatch)
        self.fitter = Fitter(self.robot, self.model.judged)
        self.finder = make_finder(self.fitter, self.detector, self.settings.workspace)
        self.live = False
        """Set it for a camera whose frames cannot wait. A search is then spread over several of them."""
        self.reset()
        self._warm_up()
        self.reset()

    @property
    def base_from_camera(self) -> Array | None:
        """The camera's pose, 4x4, if it is known from elsewhere. It settles what the image leaves open."""
        return None if self._camera_from_base is None else np.linalg.inv(self._camera_from_base)

    @base_from_camera.setter
    def base_from_camera(self, transform: ArrayLike | None) -> None:
        self._camera_from_base = (
            None if transform is None else np.linalg.inv(as_transform(transform, "base_from_camera"))
        )

    @property
    def tracker(self) -> Tracker:
        return self._cell.trackers[0]

    @property
    def result(self) -> Result | None:
        """What the latest pose was made from."""
        return self._cell.results[0]

    def require_network(self) -> None:
        """Raise `ModelError` if this robot cannot be found without its encoders."""
        if self.model.no_network_reason:
            raise ModelError(self.model.no_network_reason)

    def reset(self) -> None:
        """Forget all earlier frames."""
        self._cell = CellTracker([self.finder])

    def fork(self) -> "Estimator":
        """A fresh estimator without a camera pose. It shares this one's network, so use both from one thread."""
        other = copy(self)
        other.base_from_camera = None
        other.live = False
        other.reset()
        return other

    def estimate(
        self, depth: ArrayLike, camera: Camera, stamp: float | None = None, encoders: Mapping[str, float] | None = None
    ) -> Pose:
        """The pose in one depth image: integers in `depth_unit`, or float metres.

        With `stamp`, in seconds, the robot is tracked from the frame before; without, the frame stands alone.
        `encoders` are joint positions to use as measurements. Raises `FrameError` for an unusable image.
        """
        if encoders is None:
            self.require_network()
        self.stopwatch.start()
        image = DepthImage.of(as_depth(depth, self.depth_unit), camera)
        if self.settings.keypoints_only:
            pose = self._keypoints(image, Pose.unknown(self.robot, Status.NO_ROBOT, stamp))
        else:
            readings = self.robot.kinematics.positions_of(encoders)
            self._cell.live = self.live
            time = self._cell.update(image, 0, stamp, [Supplied(readings, self._camera_from_base)], [readings])
            self.stopwatch.lap("fit")
            pose = fused_pose(self._cell, 0, time, stamp)
        self.stopwatch.lap("report")
        return pose

    def predict(self, stamp: float) -> Pose:
        """The pose at a later stamp, with bounds that allow for the motion until then."""
        if self.settings.keypoints_only:
            raise ModelError("a forecast needs the fit: turn keypoints_only off")
        return forecast(self._cell, 0, stamp)

    def _keypoints(self, image: DepthImage, blank: Pose) -> Pose:
        """The first set of the network's keypoints that is convincing and lies in the workspace."""
        count = len(blank.names)
        reason = Reason.NOT_FOUND
        for found in self.detector.detect(image, self.finder.scan.turned()):
            pose = keypoint_pose(blank, found, self.settings.min_confidence)
            root = np.eye(4)
            root[:3, 3] = pose.keypoints[self.robot.keypoint_links[:count].argmin()]
            if np.sort(found.heights[:count])[count // 3 :].mean() > _CONVINCING and pose.known.any():
                if self.finder.in_workspace(root):
                    return pose
                reason = Reason.OUTSIDE_WORKSPACE
        return replace(blank, reason=why_empty(image) or reason)

    def _warm_up(self) -> None:
        """Compile every kernel, or load it from the cache, before a live frame needs it."""
        camera, space = self.model.layout.camera, self.fitter.space
        eye = np.array([1.0, 0.0, 0.3]) * np.mean(self.robot.camera_distance)
        state = space.neutral._replace(base=look_at(eye, np.zeros(3)))
        if self.settings.keypoints_only:
            self.estimate(np.zeros((camera.height, camera.width), np.uint16), camera)
            return
        image = DepthImage.of(render(self.robot.surface, space.poses(state), camera).depth, camera)
        self.detector.detect(image, self.finder.scan.turned())
        for stamp in (0.0, NOMINAL_GAP):
            self._cell.update(image, 0, stamp, [Supplied(state.positions, state.base)], [state.positions])
        grower_of(self.robot).grow(state, np.arange(1), False, *reduced(image))
        if self.settings.encoders:
            Voter(self.fitter).warm_up(Shot(image, state.positions), camera)
