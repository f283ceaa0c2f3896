"""Gathering frames for a calibration, and judging its result."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.calibration.adjustment import Adjusted, Adjustment
from dspdh_ros.calibration.bundle import View
from dspdh_ros.calibration.encoder_history import EncoderHistory
from dspdh_ros.calibration.location import locate
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimation.error_model import POINT_BOUND
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import as_depth
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.settings import FARTHEST, NEAREST
from dspdh_ros.tracking.gating import SCALE_IS_WRONG
from dspdh_ros.tracking.track import Observation

_FEWEST, _MOST = 3, 120
"""Frames that are needed, and that are kept. Beyond that, every other one is dropped."""
_AGREEING = 0.7
"""The share of the frames with a robot that must agree on one pose."""
_WORST = 0.03, np.radians(3)
"""The largest 95% bounds that a result may have, apart from the camera's own bias."""
_ROUGHEST = np.radians(10)
"""The largest bound that the keypoints alone may leave on the rotation. Beyond it, depth has false minima."""


class Calibrator:
    """Gathers frames of a camera that stands still. Each is first fitted alone, so a bad one spoils no other."""

    def __init__(self, estimator: Estimator) -> None:
        if estimator.settings.keypoints_only:
            raise DspdhError("calibration needs the fit: turn keypoints_only off")
        self._estimator, self._readings = estimator.fork(), dict[float, Array]()
        self._kept: list[View | tuple[Observation, float | None]] = []
        """A frame that the network has been through, or one that waits to be searched with its encoders."""
        self.frames, self._entries, self._stride = 0, 0, 1

    def add(
        self, depth: ArrayLike, camera: Camera, encoders: Mapping[str, float] | None = None, stamp: float | None = None
    ) -> None:
        """One frame, with the joint positions at its stamp if there are any. Stamps let their lag be found."""
        estimator, depth = self._estimator, np.array(depth)  # it is kept, and the caller may reuse its buffer
        readings = estimator.robot.kinematics.positions_of(encoders)
        entry: View | tuple[Observation, float | None] | None = None
        if estimator.model.general and np.isfinite(readings[estimator.robot.shaping]).all():
            entry = Observation(DepthImage.of(as_depth(depth), camera), 0.0, Supplied(readings)), stamp
        elif not estimator.model.no_network_reason:
            # The encoders are yet to be checked, so they are used only where the image is not enough.
            if not estimator.estimate(depth, camera).known.any() and np.isfinite(readings).any():
                estimator.estimate(depth, camera, None, encoders)
            if estimator.result and estimator.result.assessment.keypoints.sum() >= _FEWEST:
                entry = View(estimator.result.assessment, readings, stamp)
        self.frames += 1
        if stamp is not None:
            self.add_encoders(stamp, encoders)
        if entry:
            self._entries += 1
            self._kept += [entry] * (self._entries % self._stride == 0)
            if len(self._kept) > _MOST:
                self._kept, self._stride = self._kept[1::2], 2 * self._stride

    def add_encoders(self, stamp: float, encoders: Mapping[str, float] | None) -> None:
        """Joint positions between the frames. Ten or more a second are needed to find their lag."""
        if encoders:
            self._readings[stamp] = self._estimator.robot.kinematics.positions_of(encoders)

    def result(self, camera_frame: str = "") -> Calibration:
        """The pose that the frames agree on. Raises `DspdhError`, with what is needed, if there is none."""
        kinematics = self._estimator.robot.kinematics
        if not self._kept:
            self._estimator.require_network()
        verified = [entry for entry in self._kept if isinstance(entry, View)]
        if waiting := [entry for entry in self._kept if not isinstance(entry, View)]:
            verified += locate(self._estimator.finder, waiting)
        if len(verified) < _FEWEST:
            raise DspdhError(
                f"the robot was verified in {len(verified) * self._stride} of {self.frames} frames, and {_FEWEST} "
                f"are needed: keep it in view, {NEAREST} to {FARTHEST} m away, and check the model and the joint states"
            )
        first_joint, with_encoders = kinematics.variables[0], [v for v in verified if np.isfinite(v.encoders[0])]
        motion = f"stretch the arm out sideways and swing it about {first_joint} while recording"
        views = [view for view in verified if view in with_encoders or view.alone.observable.orientations[0]]
        if len(views) < _FEWEST:
            raise DspdhError(
                f"the frames do not determine the turn about the base's axis, since turning {first_joint} looks "
                f"the same: give joint states, and {motion}"
            )
        adjustment = Adjustment(self._estimator.fitter, EncoderHistory(kinematics, self._readings))
        adjusted = adjustment(views)
        if len(adjusted.fits) < max(_FEWEST, _AGREEING * adjusted.tried):
            raise DspdhError(
                f"only {len(adjusted.fits)} of {adjusted.tried} frames agree on one camera pose: keep the camera and "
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
        first_unchecked = bool(with_encoders) and self._estimator.fitter.space.turns_with_base
        return self._calibration(adjusted, camera_frame, first_unchecked)

    def _calibration(self, adjusted: Adjusted, camera_frame: str, first_unchecked: bool) -> Calibration:
        kinematics, shared, fits = self._estimator.robot.kinematics, adjusted.shared, adjusted.fits
        (position, rotation), rescaled = (
            _bounds(adjusted.covariance),
            adjusted.scale.probability_at_face_value > SCALE_IS_WRONG,
        )
        errors, scale_error = self._estimator.fitter.errors, adjusted.scale.error(rescaled)
        bias = np.median([errors.bias_bound(fit.distance, fit.noise.patch, scale_error) for fit in fits])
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
