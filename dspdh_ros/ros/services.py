"""`~/calibrate` and `~/learn_scene`: each watches the frames for a few seconds, and then answers."""

import time
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from std_srvs.srv import Trigger

from dspdh_ros.calibration.cell_calibrator import CellCalibrator
from dspdh_ros.calibration_file import Calibration, save_calibrations
from dspdh_ros.camera_mounts import CameraMounts, in_base_frame
from dspdh_ros.errors import DspdhError
from dspdh_ros.pipeline import Outcome, Pipeline, Reported
from dspdh_ros.ros.calibration_publisher import CalibrationPublisher
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.sensing.robot_state import RobotState
from dspdh_ros.settings import NodeSettings

_CALIBRATION_FRAMES = 30


class Context(NamedTuple):
    """What a request works with."""

    settings: NodeSettings
    pipeline: Pipeline
    states: list[RobotState]
    """Each robot's joint states and TF."""
    mounts: CameraMounts


class _Job:
    needs_tf = False

    def __init__(self, context: Context) -> None:
        self.context = context
        self.began = time.monotonic()
        self.ended = Future()

    @property
    def progress(self) -> float:
        return (time.monotonic() - self.began) / self.context.settings.gather_seconds

    def new_file(self, kind: str, suffix: str) -> Path:
        """A path with the time in its name, so that no earlier result is overwritten."""
        name = f"{kind}-{datetime.now():%Y%m%d-%H%M%S-%f}{suffix}"
        return Path(self.context.settings.output_folder).expanduser().absolute() / name


class _Calibration(_Job):
    needs_tf = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._calibrator = CellCalibrator(context.pipeline.cell)
        self.calibrations: dict[str, Calibration] = {}

    def add(self, outcome: Outcome, reports: Sequence[Reported]) -> None:
        if isinstance(frame := outcome.frame, Frame):
            wanted = self._calibrator.frames(outcome.camera) < _CALIBRATION_FRAMES * self.progress
            self._calibrator.add(outcome.camera, frame, reports[0].positions, wanted)

    def finish(self) -> str:
        result = self._calibrator.result(self.context.states[0])
        path = self.new_file("calibration", ".json")
        self.calibrations = result.calibrations
        lines = [result.refusal] if result.refusals else []
        if result.calibrations:
            given = {name: in_base_frame(found, self.context.states[0]) for name, found in result.calibrations.items()}
            save_calibrations(path, given, len(self.context.pipeline.cell.camera_names))
            lines += [result.report, f"Saved {path}"]
        if result.refusals:
            raise DspdhError("\n".join(lines))
        return "\n".join(lines)


class _Learning(_Job):
    def __init__(self, context: Context) -> None:
        context.pipeline.monitor.start_learning()
        super().__init__(context)

    def add(self, outcome: Outcome, reports: Sequence[Reported]) -> None:
        if outcome.look:
            self.context.pipeline.monitor.learn(outcome.look)

    def finish(self) -> str:
        path = self.new_file("scene", ".safetensors")
        monitor = self.context.pipeline.monitor
        monitor.finish_learning().save(path)
        return "\n".join(filter(None, ("The fixed scene is learnt and in use.", monitor.summary, f"Saved {path}")))


class Services:
    """Serves one request at a time. The services outlive each activation, so that every caller gets an answer."""

    def __init__(self, node: Any) -> None:
        self.context: Context | None = None
        """Set while the node is active."""
        self.job: _Calibration | _Learning | None = None
        self._publisher = CalibrationPublisher(node)
        group = ReentrantCallbackGroup()  # Frames must still be handled while a request waits.
        for name, kind in (("calibrate", _Calibration), ("learn_scene", _Learning)):
            node.create_service(Trigger, f"~/{name}", partial(self._serve, kind), callback_group=group)

    async def _serve(self, kind: type[_Calibration | _Learning], _: Any, response: Any) -> Any:
        try:
            if self.job:
                raise DspdhError("another request is still running")
            if not self.context:
                raise DspdhError("the node is not active")
            if self.context.pipeline.cell.settings.keypoints_only:
                raise DspdhError("this needs the fit: turn keypoints_only off")
            self.job = job = kind(self.context)
            await job.ended
            if job.context is not self.context:
                raise DspdhError("the node was deactivated")
            try:
                response.success, response.message = True, job.finish()
            finally:
                if isinstance(job, _Calibration):
                    self._publisher.replace(job.context.mounts, job.calibrations)
        except Exception as error:
            response.success, response.message = False, str(error)
        return response

    def add(self, outcome: Outcome, reports: Sequence[Reported]) -> None:
        """Take in every good image."""
        if self.job:
            self.job.add(outcome, reports)
        if (context := self.context) and context.settings.publish_calibration:
            self._publisher.update(context.mounts, outcome.camera, outcome.frame.origin, context.states[0])

    @property
    def needs_tf(self) -> bool:
        """Whether `/tf` must be read."""
        return bool(self.job and self.job.needs_tf) or self._publisher.is_listening

    def tick(self) -> None:
        """End the request whose time is up, whether or not frames came, or whose node has been deactivated."""
        if self.job and (self.job.progress > 1 or not self.context):
            self.job.ended.set_result(True)
            self.job = None
