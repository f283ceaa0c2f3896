"""Running a recording through the pipeline."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from dspdh_ros.errors import RecordingError
from dspdh_ros.pipeline import Outcome, Pipeline, Reported
from dspdh_ros.pose import Status
from dspdh_ros.reasons import Reason
from dspdh_ros.recordings.cell_recording import CellItem, CellRecording
from dspdh_ros.recordings.diagnosis import FrameSample, diagnose
from dspdh_ros.recordings.sources import read_ahead
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin

_log = logging.getLogger(__name__)


class Replay:
    """Yields every image's outcome, bad ones included, with what the recording says. It logs what goes wrong.

    With `scoring` the truth is read, and the cameras' poses on TF are kept from the estimate, since they are part of
    it. Raises `RecordingError` at the end if no image could be used.
    """

    def __init__(
        self, recording: CellRecording, pipeline: Pipeline, scoring: bool = False, check_encoders: bool = False
    ) -> None:
        cell = pipeline.cell
        self._recording, self._pipeline, self._scoring = recording, pipeline, scoring
        self._tf_pose = recording.options.tf_pose
        self._encoders = check_encoders or cell.settings.encoders
        self._faults: Counter[str] = Counter()
        self._warned: set[Any] = set()
        self._refuted = 0
        """The number of frames that contradicted a supplied camera pose."""
        self._had_encoders, self._had_pose = np.zeros((2, len(cell.robots)), bool)
        self._calibrated: set[bool] = set()
        """Whether the calibrations that need TF or joint states gave a pose, over all their images."""
        self._origin = Origin(0)
        self._sample = FrameSample()
        self._never_found = {index: Counter[Reason]() for index in range(len(cell.robots))}
        """The reasons so far, for each robot that has had no pose yet."""

    def __iter__(self) -> Iterator[tuple[Outcome, CellItem]]:
        recording, cell = self._recording, self._pipeline.cell
        has_prefix = any(robot.prefix for robot in cell.file.robots)
        needs_truth = self._scoring or self._tf_pose or self._encoders or has_prefix
        for item in read_ahead(recording.items(cell.robots, joints_only=not needs_truth)):
            self._place_camera(item)
            reports = [
                Reported(truth.positions, truth.camera_from_base if self._tf_pose else None)
                for truth in item.truths
                if truth
            ]
            if item.calibrated_base is not None:
                reports[0] = reports[0]._replace(camera_from_base=item.calibrated_base)
                self._calibrated.add(bool(np.isfinite(item.calibrated_base).all()))
            outcome = self._pipeline.step(item.frame, reports, item.camera, recording.continuous)
            if needs_truth:
                self._note_inputs(reports)
            pose_supplied = (
                self._tf_pose or item.calibrated_base is not None or cell.calibrations[item.camera] is not None
            )
            if pose_supplied and any(pose.camera_moved for pose in outcome.poses):
                self._refuted += 1
            self._origin = item.frame.origin
            self._log_problems(outcome)
            self._remember_failure(outcome)
            yield outcome, item
        self._log_refuted_pose()
        self._diagnose_never_found()

    def _place_camera(self, item: CellItem) -> None:
        """Give the cell this camera's pose from the calibrations that need TF, or else from TF itself."""
        mounts = self._recording.mounts
        pose = mounts.first_from_camera(item.camera, item.calibrated_base) if mounts else None
        if pose is None and not self._scoring:
            pose = item.first_from_camera
        if pose is not None:
            self._pipeline.cell.suggest_from_tf(item.camera, pose)

    def _note_inputs(self, reports: list[Reported]) -> None:
        """Record which robots have had joint states and a camera pose, for `require_inputs`."""
        for index, (positions, camera_from_base) in enumerate(reports):
            if np.isfinite(positions).any():
                self._had_encoders[index] = True
            if camera_from_base is not None and np.isfinite(camera_from_base[0, 0]):
                self._had_pose[index] = True

    def _log_refuted_pose(self) -> None:
        if self._refuted:
            _log.warning(
                "The image refuted the camera pose of %s in %d of %d frames, in which it was corrected: "
                "calibrate again",
                ", ".join(self._recording.calibration_files) or "TF",
                self._refuted,
                self._recording.count,
            )

    def _diagnose_never_found(self) -> None:
        """Log the likeliest cause for each robot that had no pose in the whole recording."""
        cell = self._pipeline.cell
        for index, reasons in self._never_found.items():
            if self._sample.frames and not reasons.keys() & {Reason.UNIDENTIFIED, Reason.OUTSIDE_WORKSPACE}:
                name = cell.robot_names[index]
                cause = diagnose(self._sample.frames, cell.estimators[index], reasons)
                _log.warning("%s", f"{name}: {cause}" if name else cause)

    def _remember_failure(self, outcome: Outcome) -> None:
        for index in list(self._never_found):
            if (pose := outcome.poses[index]).status is Status.TRACKING:
                del self._never_found[index]
            elif pose.reason:
                self._never_found[index][pose.reason] += 1
        if self._never_found and isinstance(outcome.frame, Frame) and outcome.camera == 0:
            self._sample.add(outcome.frame)

    def require_inputs(self) -> None:
        """After the last frame: raise `RecordingError` if joint states or TF were asked for and there were none."""
        recording, cell = self._recording, self._pipeline.cell
        if self._calibrated == {False} and (first := recording.states[0]):
            raise RecordingError(
                f"{recording.path} has no pose of the link that carries the camera, so the calibration was not used: "
                f"{first.why_no_joints}"
            )
        for index, (name, state) in enumerate(zip(cell.robot_names, recording.states, strict=True)):
            wanted = self._encoders and cell.file.robots[index].joint_states_topic != ""
            if wanted and not self._had_encoders[index]:
                raise RecordingError(
                    f"{recording.path} has no joint states of {name or 'this robot'} at the images' stamps, so none "
                    f"were {'used' if cell.settings.encoders else 'checked'}"
                    + (f": {state.why_no_joints}" if state else "")
                )
            if self._tf_pose and not self._had_pose[index]:
                cause = state.why_no_camera_pose(self._origin) if state else "it has no TF"
                raise RecordingError(f"{recording.path} gives no camera pose for --tf-pose: {cause}")

    def _log_problems(self, outcome: Outcome) -> None:
        """Log a bad frame, or the warnings that are new in a good one."""
        frame, cell = outcome.frame, self._pipeline.cell
        if isinstance(frame, BadFrame):
            self._count_bad_frame(frame, outcome.camera)
            return
        warnings: dict[Any, str] = {("camera", text): text for text in self._pipeline.camera_faults().values()}
        for name, own in zip(cell.robot_names, outcome.warnings, strict=True):
            warnings |= {(name, key): f"{name}: {text}" if name else text for key, text in own.items()}
        for key in warnings.keys() - self._warned:
            _log.warning("At %.3f s: %s", frame.origin.seconds, warnings[key])
        self._warned = set(warnings)

    def _count_bad_frame(self, frame: BadFrame, camera: int) -> None:
        """Log the first and every thousandth of each kind. Raise `RecordingError` if every frame has been bad."""
        kind = f"{camera} {frame.error.kind}"
        self._faults[kind] += 1
        if self._faults.total() >= self._recording.count:
            raise RecordingError(f"no frame of {self._recording.path} can be used: {frame.error}") from frame.error
        if self._faults[kind] == 1 or self._faults[kind] % 1000 == 0:
            name = self._pipeline.cell.camera_names[camera]
            _log.warning(
                "Bad frame%s at %.3f s (%d of its kind so far): %s",
                f" of {name}" if name else "",
                frame.origin.seconds,
                self._faults[kind],
                frame.error,
            )
