"""Running a recording through the pipeline."""

import logging
from collections import Counter
from collections.abc import Iterator

import numpy as np

from dspdh_ros.errors import RecordingError
from dspdh_ros.pipeline import Outcome, Pipeline
from dspdh_ros.recordings.recording import Recording, Truth
from dspdh_ros.recordings.sources import read_ahead
from dspdh_ros.sensing.frames import BadFrame

_log = logging.getLogger(__name__)


class Replay:
    """Yields every image's outcome, bad ones included, with the truth if that is read. It logs what goes wrong.

    With `tf_pose` the recording supplies the camera's pose, and with `check_encoders` its joint states are checked.
    Raises `RecordingError` at the end if no image could be used.
    """

    def __init__(
        self,
        recording: Recording,
        pipeline: Pipeline,
        truth: bool = False,
        tf_pose: bool = False,
        check_encoders: bool = False,
    ) -> None:
        self._recording, self._pipeline, self._tf_pose = recording, pipeline, tf_pose
        self._encoders = check_encoders or pipeline.estimator.settings.encoders
        self._robot = pipeline.estimator.robot if truth or tf_pose or self._encoders else None
        self._faults, self._warned, self._refuted, self._had_encoders = Counter[str](), set[str](), 0, False

    def __iter__(self) -> Iterator[tuple[Outcome, Truth | None]]:
        recording, estimator = self._recording, self._pipeline.estimator
        for frame, truth in read_ahead(recording.items(self._robot)):
            encoders = truth.positions if truth and self._encoders else None
            camera_from_base = truth.camera_from_base if truth and self._tf_pose else None
            outcome = self._pipeline.step(frame, encoders, camera_from_base, recording.continuous)
            self._had_encoders |= encoders is not None and bool(np.isfinite(encoders).any())
            self._refuted += outcome.pose.camera_moved and estimator.has_camera_pose
            self._report(outcome)
            yield outcome, truth
        if self._refuted:
            _log.warning(
                "The image refuted the camera pose of %s in %d of %d frames, which were estimated without it: "
                "calibrate again",
                estimator.settings.calibration or "TF",
                self._refuted,
                recording.count,
            )

    def require_encoders(self) -> None:
        """After the last frame: raise `RecordingError` if joint states were asked for and there were none."""
        if self._encoders and not self._had_encoders:
            raise RecordingError(
                f"{self._recording.path} has no joint states of this robot at the images' stamps, so none were "
                f"{'used' if self._pipeline.estimator.settings.encoders else 'checked'}"
            )

    def _report(self, outcome: Outcome) -> None:
        frame, faults = outcome.frame, self._faults
        if isinstance(frame, BadFrame):
            kind = frame.error.kind
            faults[kind] += 1
            if faults.total() >= self._recording.count:
                raise RecordingError(f"no frame of {self._recording.path} can be used: {frame.error}") from frame.error
            if faults[kind] == 1 or faults[kind] % 1000 == 0:
                _log.warning(
                    "Bad frame at %.3f s (%d of its kind so far): %s", frame.origin.seconds, faults[kind], frame.error
                )
            return
        for key in outcome.warnings.keys() - self._warned:
            _log.warning("At %.3f s: %s", frame.origin.seconds, outcome.warnings[key])
        self._warned = set(outcome.warnings)
