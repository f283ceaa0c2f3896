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
        self._recording, self._pipeline, self._scoring, cell = recording, pipeline, scoring, pipeline.cell
        self._tf_pose, self._encoders = recording.options.tf_pose, check_encoders or cell.settings.encoders
        self._faults, self._warned, self._refuted = Counter[str](), set[Any](), 0
        self._had_encoders, self._had_pose = np.zeros((2, len(cell.robots)), bool)
        self._origin, self._sample = Origin(0), FrameSample()
        self._never_found = {index: Counter[Reason]() for index in range(len(cell.robots))}
        """The reasons so far, for each robot that has had no pose yet."""

    def __iter__(self) -> Iterator[tuple[Outcome, CellItem]]:
        recording, cell = self._recording, self._pipeline.cell
        whole = self._scoring or self._tf_pose or self._encoders or any(robot.prefix for robot in cell.file.robots)
        for item in read_ahead(recording.items(cell.robots, joints_only=not whole)):
            if item.first_from_camera is not None and not self._scoring:
                cell.suggest_from_tf(item.camera, item.first_from_camera)
            reports = [
                Reported(truth.positions, truth.camera_from_base if self._tf_pose else None)
                for truth in item.truths
                if truth
            ]
            outcome = self._pipeline.step(item.frame, reports, item.camera, recording.continuous)
            for index, report in enumerate(reports if whole else ()):
                self._had_encoders[index] |= np.isfinite(report.positions).any()
                self._had_pose[index] |= report.camera_from_base is not None and np.isfinite(
                    report.camera_from_base[0, 0]
                )
            supplied = self._tf_pose or cell.calibrations[item.camera] is not None
            self._refuted += supplied and any(pose.camera_moved for pose in outcome.poses)
            self._origin = item.frame.origin
            self._report(outcome)
            self._remember_failure(outcome)
            yield outcome, item
        if self._refuted:
            _log.warning(
                "The image refuted the camera pose of %s in %d of %d frames, which were estimated without it: "
                "calibrate again",
                ", ".join(dict.fromkeys(filter(None, (camera.calibration for camera in cell.file.cameras)))) or "TF",
                self._refuted,
                recording.count,
            )
        for index, reasons in self._never_found.items():
            if self._sample.frames and not reasons.keys() & {Reason.UNIDENTIFIED, Reason.OUTSIDE_WORKSPACE}:
                name = cell.robot_names[index]
                _log.warning(
                    "%s%s", name and f"{name}: ", diagnose(self._sample.frames, cell.estimators[index], reasons)
                )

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

    def _report(self, outcome: Outcome) -> None:
        frame, faults, cell = outcome.frame, self._faults, self._pipeline.cell
        if isinstance(frame, BadFrame):
            kind, camera = f"{outcome.camera} {frame.error.kind}", cell.camera_names[outcome.camera]
            faults[kind] += 1
            if faults.total() >= self._recording.count:
                raise RecordingError(f"no frame of {self._recording.path} can be used: {frame.error}") from frame.error
            if faults[kind] == 1 or faults[kind] % 1000 == 0:
                _log.warning(
                    "Bad frame%s at %.3f s (%d of its kind so far): %s",
                    camera and f" of {camera}",
                    frame.origin.seconds,
                    faults[kind],
                    frame.error,
                )
            return
        warnings: dict[Any, str] = {("camera", text): text for text in self._pipeline.camera_faults().values()}
        for name, own in zip(cell.robot_names, outcome.warnings, strict=True):
            warnings |= {(name, key): f"{name}: {text}" if name else text for key, text in own.items()}
        for key in warnings.keys() - self._warned:
            _log.warning("At %.3f s: %s", frame.origin.seconds, warnings[key])
        self._warned = set(warnings)
