"""Gathering frames for a calibration, and judging its result."""

from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.calibration.adjustment import Adjusted, Adjustment
from dspdh_ros.calibration.agreement import LeftOut
from dspdh_ros.calibration.bundle import View
from dspdh_ros.calibration.encoder_history import EncoderHistory
from dspdh_ros.calibration.intrinsics import LensEstimate, estimate_lens, wrong_intrinsics
from dspdh_ros.calibration.location import PendingFrame, locate
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.cells.identities import mismatch
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimation.bounds import POINT_BOUND
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.posterior import Supplied
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.reasons import Reason
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import as_depth
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import FARTHEST, NEAREST
from dspdh_ros.tracking.assessment import pointing_bound
from dspdh_ros.tracking.observation import Observation

_FEWEST, _MOST = 3, 120
"""Frames that are needed, and that are kept. Beyond that, every other one is dropped."""
_AGREEING = 0.7
"""The share of the frames with a robot that must agree on one pose."""
_WORST = 0.03, np.radians(3)
"""The largest 95% bounds that a result may have, apart from the camera's own bias."""
_ROUGHEST = np.radians(10)
"""The largest bound that the keypoints alone may leave on the rotation. Beyond it, depth has false minima."""


class TooFewFramesError(DspdhError):
    """The robot was not found in enough frames."""


class Example(NamedTuple):
    """One of the frames that a calibration used, with the robot as it was fitted there."""

    depth: Array
    camera: Camera
    camera_from_base: Array
    positions: dict[str, float]


class Calibrator:
    """Gathers frames of a camera that stands still. Each is first fitted alone, so a bad one spoils no other."""

    def __init__(self, estimator: Estimator) -> None:
        if estimator.settings.keypoints_only:
            raise DspdhError("calibration needs the fit: turn keypoints_only off")
        self._estimator, self._readings = estimator.fork(), dict[float, Array]()
        self._kept: list[View | PendingFrame] = []
        self._candidates: deque[Fit] = deque(maxlen=8)
        """The best fits of frames that were of no use. They may still show that the intrinsics are wrong."""
        self._unusable: list[LeftOut] = []
        self.frames, self._entries, self._stride = 0, 0, 1
        self.left_out: list[LeftOut] = []
        """After `result`: each frame that was not used, with the reason."""
        self.example: Example | None = None
        """After a successful `result`."""
        self._cameras: dict[tuple[float, ...], Camera] = {}
        self.has_encoders = False
        """Whether any frame came with joint positions."""

    def add(
        self,
        depth: ArrayLike,
        camera: Camera,
        encoders: Mapping[str, float] | None = None,
        stamp: float | None = None,
        number: int | None = None,
    ) -> None:
        """One frame, with the joint positions at its stamp if there are any. Stamps let their lag be found.

        `number` is what the frame is called in `left_out`; by default the frames are counted from 1.
        """
        estimator, depth = self._estimator, np.array(depth)  # it is kept, and the caller may reuse its buffer
        readings, number = estimator.robot.kinematics.positions_of(encoders), number or self.frames + 1
        entry: View | PendingFrame | Reason = Reason.NO_JOINT_STATES
        if estimator.model.general and np.isfinite(readings[estimator.robot.shaping]).all():
            image = DepthImage.of(as_depth(depth, estimator.depth_unit), camera)
            entry = PendingFrame(Observation(image, 0.0, Supplied(readings)), stamp, number)
        elif not estimator.model.no_network_reason:
            entry = self._view(depth, camera, encoders, readings, stamp, number)
        self._cameras[camera.fx, camera.fy, camera.cx, camera.cy] = camera
        self.has_encoders |= bool(np.isfinite(readings).any())
        self._store(stamp, readings)
        if isinstance(entry, Reason):
            self.leave_out(LeftOut(number, stamp, entry))
            return
        self.frames, self._entries = self.frames + 1, self._entries + 1
        self._kept += [entry] * (self._entries % self._stride == 0)
        if len(self._kept) > _MOST:
            self._kept, self._stride = self._kept[1::2], 2 * self._stride

    def _view(
        self,
        depth: Array,
        camera: Camera,
        encoders: Mapping[str, float] | None,
        readings: Array,
        stamp: float | None,
        number: int,
    ) -> View | Reason:
        """The encoders are yet to be checked, so they are used only if the image is not enough or shows a twin."""
        estimator = self._estimator
        pose = estimator.estimate(depth, camera)
        seen = estimator.result.track.assessment if estimator.result and pose.known.any() else None
        if np.isfinite(readings).any() and (seen is None or mismatch(seen, readings) > 0):
            pose = estimator.estimate(depth, camera, None, encoders)
            other = estimator.result.track.assessment if estimator.result else None
            if seen is None or (
                other and np.linalg.norm((other.fit.state.base - seen.fit.state.base)[:3, 3]) > estimator.finder.apart
            ):
                seen = other
        if seen and seen.keypoints.sum() >= _FEWEST:
            return View(seen, readings, stamp, number)
        if tried := estimator.tracker.acquisition.tried:
            self._candidates.append(max(tried, key=lambda found: found.presence).fit)
        return pose.reason or Reason.IMPRECISE

    def leave_out(self, frame: LeftOut) -> None:
        """Count a frame that cannot be used."""
        self.frames += 1
        self._unusable.append(frame)

    def add_encoders(self, stamp: float, encoders: Mapping[str, float] | None) -> None:
        """Joint positions between the frames. Ten or more a second are needed to find their lag."""
        self._store(stamp, self._estimator.robot.kinematics.positions_of(encoders))

    def _store(self, stamp: float | None, readings: Array) -> None:
        if stamp is not None and np.isfinite(readings).any():
            self._readings.setdefault(stamp, readings)

    def result(self, camera_frame: str = "") -> Calibration:
        """The pose that the frames agree on. Raises `DspdhError`, with what is needed, if there is none."""
        self.left_out = list(self._unusable)
        if not self._kept:
            self._estimator.require_network()
        verified = [entry for entry in self._kept if isinstance(entry, View)]
        if waiting := [entry for entry in self._kept if isinstance(entry, PendingFrame)]:
            verified += locate(self._estimator.finder, waiting)
            found, reason = {view.number for view in verified}, Reason.REFUSED if verified else Reason.NOT_FOUND
            self.left_out += [LeftOut(f.number, f.stamp, reason) for f in waiting if f.number not in found]
        try:
            adjusted = self._adjusted(verified)
        except DspdhError as error:
            fits = [view.alone.fit for view in verified]
            if complaint := wrong_intrinsics(fits if len(fits) >= _FEWEST else [*fits, *self._candidates]):
                raise DspdhError(complaint) from error
            raise
        finally:
            self.left_out.sort(key=lambda frame: frame.number)
        lens = estimate_lens(adjusted.fits, adjusted.encoders)
        if lens.complaint:
            raise DspdhError(lens.complaint)
        fit = adjusted.fits[len(adjusted.fits) // 2]
        image, names = fit.problem.image, self._estimator.robot.kinematics.variables
        positions = dict(zip(names, fit.state.positions.tolist(), strict=True))
        self.example = Example(image.pixels, self._cameras[image.lens.pinhole], adjusted.shared.base, positions)
        with_first = any(np.isfinite(readings[0]) for readings in adjusted.encoders)
        return self._calibration(
            adjusted, lens, camera_frame, with_first and self._estimator.fitter.space.turns_with_base
        )

    def _adjusted(self, verified: list[View]) -> Adjusted:
        robot = self._estimator.robot
        if len(verified) < _FEWEST:
            raise TooFewFramesError(
                f"{robot.name} was verified in {len(verified) * self._stride} of {self.frames} frames, and {_FEWEST} "
                f"are needed: keep it in view, {NEAREST} to {FARTHEST} m away, and check the model and the joint states"
            )
        first_joint = robot.kinematics.variables[0]
        motion = f"stretch the arm out sideways and swing it about {first_joint} while recording"
        if not any(np.isfinite(view.encoders[0]) for view in verified):
            motion = f"give joint states, and {motion}"
        views = [v for v in verified if np.isfinite(v.encoders[0]) or v.alone.known[v.alone.results.orientations.start]]
        if self.has_encoders or len(views) >= _FEWEST:
            self.left_out += [LeftOut(v.number, v.stamp, Reason.NO_JOINT_STATES) for v in verified if v not in views]
        if len(views) < _FEWEST:
            raise DspdhError(
                f"the frames do not determine the turn about the base's axis, since turning {first_joint} looks "
                f"the same: {motion}"
            )
        adjusted = Adjustment(self._estimator.fitter, EncoderHistory(robot.kinematics, self._readings))(views)
        self.left_out += adjusted.left_out
        tried = len(adjusted.fits) + sum(frame.reason is Reason.FRAMES_DISAGREE for frame in adjusted.left_out)
        if len(adjusted.fits) < max(_FEWEST, _AGREEING * tried):
            raise DspdhError(
                f"only {len(adjusted.fits)} of {tried} frames agree on one camera pose: keep the camera and "
                "the base still, and check that the joint states belong to the images' stamps"
            )
        if _bounds(adjusted.rough_covariance)[1] > _ROUGHEST:
            raise DspdhError(f"the frames do not determine the turn about the base's axis: {motion}")
        position, rotation = _bounds(adjusted.covariance)
        if position > _WORST[0] or rotation > _WORST[1]:
            raise DspdhError(
                f"the frames give the pose only to {1000 * position:.0f} mm and {np.degrees(rotation):.1f} deg: "
                + motion
            )
        return adjusted

    def _calibration(
        self, adjusted: Adjusted, lens: LensEstimate, camera_frame: str, first_unchecked: bool
    ) -> Calibration:
        kinematics, shared, fits = self._estimator.robot.kinematics, adjusted.shared, adjusted.fits
        (position, rotation), rescaled = (
            _bounds(adjusted.covariance),
            adjusted.scale.is_wrong,
        )
        # Faults of the camera that are slight or unproven are not refused, but the bounds include what they would do.
        position, rotation = np.add((position, rotation), lens.base_error)
        distance, noise = np.median([(fit.distance, fit.noise.patch) for fit in fits], axis=0)
        bias = np.hypot(pointing_bound(distance, noise), POINT_BOUND * distance * adjusted.scale.error)
        offsets = {
            name: round(offset, 5) for name, offset in zip(kinematics.variables, shared.offsets, strict=True) if offset
        }
        used = min(len(fits) * self._stride, self._entries)
        return Calibration(
            np.linalg.inv(shared.base),
            kinematics.links[0],
            camera_frame,
            frames=used,
            rejected_frames=self.frames - used,
            residual_mm=round(1000 * float(np.nanmedian([fit.residual for fit in fits])), 2),
            position_uncertainty_mm=round(1000 * float(np.hypot(position, bias)), 2),
            rotation_uncertainty_deg=round(float(np.degrees(rotation)), 2),
            encoder_offsets=offsets or None,
            encoder_lag_s=round(float(shared.lag), 4) or None,
            unchecked_encoders=kinematics.variables[:1] if first_unchecked else None,
            depth_scale=round(float(np.exp(shared.biases[0])), 4) if rescaled else None,
        )


def _bounds(covariance: Array) -> tuple[float, float]:
    """Of the position and of the rotation."""
    return POINT_BOUND * np.sqrt(np.trace(covariance[3:, 3:])), POINT_BOUND * np.sqrt(np.trace(covariance[:3, :3]))
