"""Depth images to poses, for several cameras and robots."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.calibration_file import as_transform
from dspdh_ros.camera_mounts import fixed_pose, load_calibrations
from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.cells.fusion import forecast, fused_pose
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.cells.tracker import CellTracker
from dspdh_ros.cells.workspace import make_finder
from dspdh_ros.errors import DspdhError, FrameError
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.reasons import Reason
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import as_depth
from dspdh_ros.sensing.freeze import FreezeCheck
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import Settings, StreamSettings
from dspdh_ros.tracking.empty_image import why_empty


class Cell:
    """Follows every robot in the images of all cameras. Use it from one thread at a time.

    `source` is a cell file, or a mapping like its content. `settings` are those of `Estimator`.
    """

    def __init__(
        self, source: str | Path | Mapping[str, Any] | CellFile, *, depth_unit: float = 0.001, **settings: Any
    ) -> None:
        common = Settings(**settings)
        if not isinstance(source, CellFile):
            camera = CameraEntry(stream=StreamSettings(depth_unit=depth_unit), calibration=common.calibration)
            source = CellFile.load(source, camera, RobotEntry(model=common.model, workspace=common.workspace))
        if common.keypoints_only and source.is_named:
            raise DspdhError("a cell needs the fit: turn keypoints_only off")
        calibrations = load_calibrations(source)
        workspace = () if source.is_named else source.robots[0].workspace

        @cache
        def load(model: str) -> Estimator:
            return Estimator(**asdict(replace(common, model=model, workspace=workspace, calibration="")))

        estimators = [load(robot.model) for robot in source.robots]
        kinematics = estimators[0].robot.kinematics
        self._set_up(source, estimators, [fixed_pose(found, kinematics) if found else None for found in calibrations])

    @classmethod
    def of(cls, estimator: Estimator) -> "Cell":
        """The cell of one camera and an estimator's robot."""
        cell = cls.__new__(cls)
        settings = estimator.settings
        camera = CameraEntry(calibration=settings.calibration)
        file = CellFile((camera,), (RobotEntry(model=settings.model, workspace=settings.workspace),))
        cell._set_up(file, [estimator], [estimator.base_from_camera])
        return cell

    def _set_up(self, file: CellFile, estimators: list[Estimator], calibrations: list[Array | None]) -> None:
        self.file, self.estimators = file, estimators
        self.settings = estimators[0].settings
        self.robots = [estimator.robot for estimator in estimators]
        self.camera_names = tuple(camera.name for camera in file.cameras)
        self.robot_names = tuple(robot.name for robot in file.robots)
        self.calibrations = calibrations
        """Each camera's `base_from_camera` for the first robot, if a file gives it."""
        self._finders = [estimators[0].finder]
        if file.is_named:
            entries = zip(estimators, file.robots, strict=True)
            self._finders = [make_finder(e.fitter, e.detector, entry.workspace) for e, entry in entries]
        if not self.settings.encoders:
            for estimator in estimators:
                estimator.require_network()
        self.live = False
        """Set it, before the first image, for cameras that cannot wait."""
        self.reset()

    def reset(self) -> None:
        """Forget all earlier images, and the cameras' poses that were found in them."""
        self._freezes = [FreezeCheck() for _ in self.camera_names]
        self.stamps: list[float | None] = [None] * len(self.camera_names)
        """The stamp of each camera's latest image."""
        self._ages = [0.0] * len(self.camera_names)
        """Seconds by which each of those images is older than its stamp, because the driver repeated it."""
        self.tracker = CellTracker(self._finders, len(self.camera_names))
        for camera, base_from_camera in enumerate(self.calibrations):
            if base_from_camera is not None and self.calibrations[0] is not None:
                self.tracker.suggest_camera_pose(camera, np.linalg.solve(self.calibrations[0], base_from_camera))

    def estimate(
        self,
        name: str,
        depth: ArrayLike,
        camera: Camera,
        stamp: float,
        joint_states: Mapping[str, Mapping[str, float]] | None = None,
    ) -> dict[str, Pose]:
        """Every robot's pose at the stamp of an image of the camera `name`, in the first camera's optical frame.

        `joint_states` are by robot and then by joint. They tell like robots apart, and with the setting `encoders`
        they are also measurements. Raises `FrameError` for an unusable image, or for a driver that repeats one.
        """
        index = _index(name, self.camera_names, "camera")
        given = joint_states or {}
        for robot, positions in given.items():
            _index(robot, self.robot_names, "robot")
            if not isinstance(positions, Mapping):
                raise DspdhError(f"the joint states of {robot} must map joint names to positions")
        if not isinstance(stamp, Real):
            raise FrameError("stamp", f"the stamp must be a number of seconds, not {stamp}")
        entry = self.file.cameras[index]
        robots = zip(self.robots, self.robot_names, strict=True)
        readings = [robot.kinematics.positions_of(given.get(robot_name)) for robot, robot_name in robots]
        image = as_depth(depth, entry.stream.depth_unit)
        poses = self.step(index, image, camera, stamp + entry.time_offset, readings, [None] * len(readings))
        return dict(zip(self.robot_names, poses, strict=True))

    def predict(self, stamp: float) -> dict[str, Pose]:
        """Every robot's pose at a later stamp, with bounds that allow for the motion until then."""
        return {name: forecast(self.tracker, index, stamp) for index, name in enumerate(self.robot_names)}

    def set_camera_pose(self, name: str, first_from_camera: ArrayLike) -> None:
        """Supply a camera's pose in the first one's optical frame. The robots refine it, or replace it if wrong."""
        index = _index(name, self.camera_names, "camera")
        if index == 0:
            raise DspdhError(f"{name} is the first camera, and the other cameras' poses are given in its frame")
        self.tracker.suggest_camera_pose(index, as_transform(first_from_camera, "first_from_camera"))

    @property
    def camera_poses(self) -> dict[str, Array | None]:
        """Each camera's `first_from_camera`, or None while it is not known."""
        placed = [self.tracker.rig.camera_from_cell(index) for index in range(len(self.camera_names))]
        first = placed[0]
        return {
            name: None if first is None or own is None else first @ np.linalg.inv(own)
            for name, own in zip(self.camera_names, placed, strict=True)
        }

    @property
    def camera_states(self) -> dict[str, CameraState]:
        """Whether each camera has a part in the estimate, or why not."""
        rig, now = self.tracker.rig, self.tracker.clock.now
        return {name: rig.state(index, now) for index, name in enumerate(self.camera_names)}

    def seen_by(
        self, index: int, stamp: float | None, poses: list[Pose] | None = None
    ) -> tuple[list[Pose], Array | None]:
        """The poses as one camera's image shows them, in its optical frame, and its `camera_from_first` if known.

        Giving the `poses` at that stamp in the first camera's frame saves working them out again.
        """
        time = self.tracker.clock.time(stamp or 0.0) - self._ages[index]
        if index or not poses or self._ages[index]:
            poses = [fused_pose(self.tracker, robot, time, stamp, index) for robot in range(len(self.robots))]
        return poses, self.camera_from_first(index)

    def camera_from_first(self, index: int) -> Array | None:
        """The 4x4 transform from the first camera's optical frame to this one's, or None while it is not known."""
        pose = np.eye(4) if index == 0 else self.camera_poses[self.camera_names[index]]
        return None if pose is None else np.linalg.inv(pose)

    def suggest_from_tf(self, index: int, first_from_camera: Array) -> None:
        """Like `set_camera_pose`, but it is ignored if calibration files give the poses of both cameras."""
        if self.calibrations[0] is None or self.calibrations[index] is None:
            self.tracker.suggest_camera_pose(index, first_from_camera)

    def step(
        self,
        index: int,
        depth: Array,
        camera: Camera,
        stamp: float | None,
        readings: Sequence[Array],
        bases: Sequence[Array | None],
    ) -> list[Pose]:
        """Like `estimate`, but with the camera's index and with one entry for each robot in `readings` and `bases`.

        `bases` are the `camera_from_base` from TF. A calibration file takes precedence over the first robot's.
        """
        image, freeze = DepthImage.of(depth, camera), self._freezes[index]
        frozen = stamp is not None and freeze.update(depth, stamp)
        # A covered lens also repeats its image, and is reported as covered.
        repeated = bool(frozen or freeze.age) and not why_empty(image)
        if frozen and repeated:
            raise FrameError(Reason.FROZEN.value, "the driver repeats one image: restart it")
        if self.settings.keypoints_only:
            return [self.estimators[0].estimate(depth, camera, stamp)]
        if repeated and stamp is not None:  # The image shows where the robots were, so the tracks only coast.
            self.stamps[index], self._ages[index] = stamp, freeze.age
            return self.poses(self.tracker.advance(index, stamp), stamp)
        self.tracker.live = self.live
        if (calibration := self.calibrations[index]) is not None:
            bases = [np.linalg.inv(calibration), *bases[1:]]
        offered = [
            Supplied(positions if self.settings.encoders else np.full_like(positions, np.nan), base)
            for positions, base in zip(readings, bases, strict=True)
        ]
        time = self.tracker.update(image, index, stamp, offered, readings)
        self.stamps[index], self._ages[index] = stamp, 0.0
        return self.poses(time, stamp)

    def poses(self, time: float, stamp: float | None) -> list[Pose]:
        """Every robot's pose at a time of the tracker's clock, in the first camera's optical frame."""
        return [fused_pose(self.tracker, robot, time, stamp) for robot in range(len(self.robots))]


def _index(name: str, names: tuple[str, ...], kind: str) -> int:
    if name not in names:
        raise DspdhError(f"the cell has no {kind} {name!r}; it has {', '.join(map(repr, names))}")
    return names.index(name)
