"""Depth image to pose: the one path that the node, the CLI and the API share."""

from collections.abc import Iterator, Mapping
from copy import copy
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.calibration_file import Calibration, as_transform
from dspdh_ros.geometry import Array, apply, look_at
from dspdh_ros.inference.detector import Detector, Sighting
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import open_runtime
from dspdh_ros.pose import Pose, Status
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import as_depth
from dspdh_ros.sensing.frames import NOMINAL_GAP
from dspdh_ros.sensing.resample import View, resampler
from dspdh_ros.settings import Settings
from dspdh_ros.stopwatch import Stopwatch
from dspdh_ros.tracking.belief import supplied_prior
from dspdh_ros.tracking.fitter import Fitter
from dspdh_ros.tracking.report import keypoint_pose, tracked_pose
from dspdh_ros.tracking.skin import Depth
from dspdh_ros.tracking.tracker import Tracker

_MAX_GAP = 1.0
"""Seconds between stamps past which two frames are unrelated."""
_WORTH_FITTING = 0.15
_CONVINCING = 0.72
"""Mean peak heights: below the first a sighting is dropped; above the second it stands without a fit."""
_CLEAR = 6.0
"""Evidence beyond which no other quarter turn is tried."""


class Estimator:
    """Follows one robot in the frames of one camera. Use it from one thread at a time.

    `model` is a shipped model's name or a model folder; `settings` are the other fields of `Settings`.
    """

    def __init__(self, model: str | Path = "baxter", **settings: Any) -> None:
        self.settings = Settings(str(model), **settings)
        self.model = Model.load(model)
        self.robot = self.model.robot
        path = self.settings.calibration
        self.base_from_camera = Calibration.load(path).base_from_camera if path else None
        runtime = open_runtime(
            self.model, self.settings.device, self.settings.threads, self.settings.cpu_precision == "auto"
        )
        self.device = runtime.device
        self.stopwatch = Stopwatch()
        self.detector = Detector(self.model, runtime, self.stopwatch)
        self.fitter = Fitter(self.robot, self.model.layout.camera)
        self.tracker = Tracker(self.fitter)
        self._box = np.reshape(self.settings.workspace, (2, 3)) if self.settings.workspace else None
        self.reset()
        self._warm_up()
        self.reset()

    @property
    def base_from_camera(self) -> Array | None:
        """The camera's pose, 4x4, if it is known from elsewhere. It settles what the image leaves open."""
        return self._base_from_camera

    @base_from_camera.setter
    def base_from_camera(self, transform: ArrayLike | None) -> None:
        self._base_from_camera = None if transform is None else as_transform(transform, "base_from_camera")

    def take_camera_pose(self, camera_from_base: Array) -> bool:
        """Supply the pose that TF gives for the next frame, NaN for none; return whether it will be used.

        A calibration file goes before it.
        """
        if self.settings.calibration:
            return False
        self._base_from_camera = np.linalg.inv(camera_from_base) if np.isfinite(camera_from_base).all() else None
        return self._base_from_camera is not None

    def reset(self) -> None:
        """Forget all earlier frames."""
        self.tracker.forget()
        self._stamp: float | None = None
        self._turns, self._misses = 0, 0

    def fork(self) -> "Estimator":
        """An estimator with no past and no camera pose, which shares this one's network and thread."""
        other = copy(self)
        other.tracker, other.base_from_camera = self.tracker.fresh(), None
        other.reset()
        return other

    def estimate(
        self, depth: ArrayLike, camera: Camera, stamp: float | None = None, encoders: Mapping[str, float] | None = None
    ) -> Pose:
        """The pose in one depth image: integer millimetres or float metres.

        With `stamp`, in seconds, the robot is tracked from the frame before; without, the frame stands alone.
        `encoders` are joint positions to take as given. Raises `FrameError` for an unusable image.
        """
        self.stopwatch.start()
        image = as_depth(depth)
        gap = np.inf if stamp is None or self._stamp is None else stamp - self._stamp
        fresh = not 0 <= gap <= _MAX_GAP
        first = resampler(camera, self.model.layout.camera, 0 if fresh else self._turns)(image)
        if fresh:
            self.reset()
        self._stamp, blank = stamp, Pose.unknown(self.robot, Status.NO_ROBOT, stamp)
        if self.settings.keypoints_only:
            pose = self._keypoints(first, blank)
        else:
            readings = np.array([encoders.get(name, np.nan) for name in blank.joint_names]) if encoders else None
            pose = self._track(self._views(first, image, fresh), 0.0 if fresh else gap or NOMINAL_GAP, readings, blank)
        self._misses = 0 if pose.status is Status.TRACKING else self._misses + 1
        self.stopwatch.lap("report")
        return pose

    def _sightings(self, view: View) -> list[Sighting]:
        self.stopwatch.lap("resample")
        found = self.detector.sightings(self.detector.peaks(view))
        self.stopwatch.lap("decode")
        return [sighting for sighting in found if self.detector.strength(sighting) > _WORTH_FITTING]

    def _keypoints(self, view: View, blank: Pose) -> Pose:
        for sighting in self._sightings(view):
            pose = keypoint_pose(blank, sighting, view.optics, self.settings.min_confidence)
            root = pose.keypoints[self.robot.keypoint_links[: len(pose.names)].argmin()]
            boxed = self._box is None or ((self._box[0] <= root) & (root <= self._box[1])).all()
            # A robot that is partly out of view or hidden still shows two thirds of its keypoints clearly.
            strongest = np.sort(sighting.heights[: len(pose.names)])[len(pose.names) // 3 :]
            if boxed and pose.known.any() and strongest.mean() > _CONVINCING:
                return pose
        return blank

    def _views(self, first: View, image: Array, fresh: bool) -> Iterator[View]:
        """The turn that worked last; then all others in a new scene, or one of them now and then while lost."""
        yield first
        if self.tracker.hopeful or (self.tracker.track and not fresh):
            return
        others = (1, 2, 3) if fresh else (self._misses // 4 % 3 + 1,) if self._misses % 4 == 3 else ()
        for turns in others:
            yield resampler(first.optics.source, first.optics.target, (first.optics.quarter_turns + turns) % 4)(image)

    def _track(self, views: Iterator[View], seconds: float, readings: Array | None, blank: Pose) -> Pose:
        best = None
        for view in views:
            view_from_camera = view.optics.camera_from_view.T
            base = None if self._base_from_camera is None else view_from_camera @ np.linalg.inv(self._base_from_camera)
            box = None if self._box is None else apply(view_from_camera, self._box)
            tracker = self.tracker if view.optics.quarter_turns == self._turns else self.tracker.fresh()
            sightings = self._sightings(view)
            track = tracker.update(Depth.of(view), sightings, seconds, supplied_prior(self.fitter, base, readings), box)
            self.stopwatch.lap("fit")
            if tracker.hopeful:
                self.tracker, self._turns = tracker, view.optics.quarter_turns
                break
            if track and (best is None or track.fit.evidence > best[0].fit.evidence + 1):
                best = track, tracker, view.optics
            if best and (best[0].fit.evidence > _CLEAR or seconds):
                break
        if best is None:
            return blank
        track, self.tracker, optics = best
        self._turns = optics.quarter_turns
        return tracked_pose(blank, self.robot, track, optics)

    def _warm_up(self) -> None:
        """Compile every kernel, or load it from the cache, before a live frame needs it."""
        camera, fitter = self.model.layout.camera, self.fitter
        eye = np.array([1.0, 0.0, 0.3]) * np.mean(self.robot.camera_distance)
        state = fitter.nothing.state._replace(base=look_at(eye, np.zeros(3)))
        if self.settings.keypoints_only:
            self._sightings(resampler(camera, camera)(np.zeros((camera.height, camera.width), np.uint16)))
            return
        view = resampler(camera, camera)(render(self.robot.surface, fitter.poses(state), camera).depth)
        self._sightings(view)
        points = self.robot.locate(fitter.poses(state))
        for _ in range(2):
            self.tracker.update(Depth.of(view), [Sighting(points, np.ones(len(points)))], NOMINAL_GAP, None, None)
