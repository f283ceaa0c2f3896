"""`~/calibrate` and `~/learn_scene`: each watches the frames for a few seconds, and then answers."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import asdict, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple, TypeVar

from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.task import Future
from std_srvs.srv import Trigger

from dspdh_ros.calibration.cell_calibrator import CellCalibrator
from dspdh_ros.calibration_file import Calibration, save_calibrations
from dspdh_ros.camera_mounts import CameraMounts, in_base_frame
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimator import Estimator
from dspdh_ros.pipeline import Outcome, Pipeline, Reported
from dspdh_ros.ros.calibration_publisher import CalibrationPublisher
from dspdh_ros.safety.fixed_scene import FixedScene
from dspdh_ros.sensing.frames import Frame
from dspdh_ros.sensing.robot_state import RobotState
from dspdh_ros.settings import NodeSettings

_CALIBRATION_FRAMES = 30
Result = TypeVar("Result")


class Context(NamedTuple):
    """What a request works with."""

    settings: NodeSettings
    pipeline: Pipeline
    states: list[RobotState]
    """Each robot's joint states and TF."""
    mounts: CameraMounts


class _Answer(NamedTuple):
    success: bool
    lines: list[str]


async def _in_thread(work: Callable[..., Result], *arguments: Any) -> Result:
    """Do slow work beside the node's thread, which meanwhile goes on with the frames."""
    done = Future()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(work, *arguments)
        outcome.add_done_callback(lambda _: done.set_result(True))
        await done
    return outcome.result()


class _Job:
    needs_tf = False

    def __init__(self, context: Context) -> None:
        self.context = context
        self._began: float | None = None
        self._ended = Future()

    async def watch(self) -> None:
        """Take in frames until `end` is called."""
        self._began = time.monotonic()
        if not await self._ended:
            raise DspdhError("the node was deactivated")

    def end(self, completed: bool) -> None:
        self._ended.set_result(completed)

    @property
    def has_ended(self) -> bool:
        return bool(self._ended.done())

    @property
    def is_watching(self) -> bool:
        return self._began is not None and not self.has_ended

    @property
    def progress(self) -> float:
        return 0.0 if self._began is None else (time.monotonic() - self._began) / self.context.settings.gather_seconds

    def save(self, kind: str, suffix: str, write: Callable[[Path], None]) -> _Answer:
        """Write a file with the time in its name, so that no earlier result is overwritten.

        If the output folder fails, a temporary one keeps the result.
        """
        name = f"{kind}-{datetime.now():%Y%m%d-%H%M%S-%f}{suffix}"
        folder = Path(self.context.settings.output_folder).expanduser().absolute()
        try:
            write(folder / name)
        except OSError as error:
            fault = f"Cannot write to output_folder {folder}: {error.strerror}."
        else:
            return _Answer(True, [f"Saved {folder / name}"])
        try:
            write(spare := Path(mkdtemp(prefix="dspdh-")) / name)
        except OSError:
            return _Answer(False, [f"{fault} The {kind} is not saved."])
        return _Answer(False, [fault, f"Saved {spare} instead"])


class _Calibration(_Job):
    needs_tf = True

    def __init__(self, context: Context, publisher: CalibrationPublisher) -> None:
        super().__init__(context)
        self._publisher = publisher

    def add(self, outcome: Outcome, reports: Sequence[Reported]) -> None:
        if isinstance(frame := outcome.frame, Frame):
            wanted = self._calibrator.frames(outcome.camera) < _CALIBRATION_FRAMES * self.progress
            self._calibrator.add(outcome.camera, frame, reports[0].positions, wanted)

    async def run(self) -> _Answer:
        cell = self.context.pipeline.cell
        # A network serves one thread, so the calibration gets its own, and leaves the other cores to the frames.
        settings = asdict(replace(cell.settings, device="cpu", threads=1))
        self._calibrator = CellCalibrator(cell, separate=await _in_thread(partial(Estimator, **settings)))
        await self.watch()
        calibrations, answer = await _in_thread(self._solve, deepcopy(self.context.states[0]))
        self._publisher.replace(self.context.mounts, calibrations)
        return answer

    def _solve(self, state: RobotState) -> tuple[dict[str, Calibration], _Answer]:
        result = self._calibrator.result(state)
        lines = [result.refusal] if result.refusals else []
        if not result.calibrations:
            return {}, _Answer(False, lines)
        given = {name: in_base_frame(found, state) for name, found in result.calibrations.items()}
        cameras = len(self.context.pipeline.cell.camera_names)
        saved = self.save("calibration", ".json", lambda path: save_calibrations(path, given, cameras))
        return result.calibrations, _Answer(saved.success and not lines, [*lines, result.report, *saved.lines])


class _Learning(_Job):
    def add(self, outcome: Outcome, reports: Sequence[Reported]) -> None:
        if outcome.look:
            self.context.pipeline.monitor.learn(outcome.look)

    async def run(self) -> _Answer:
        monitor = self.context.pipeline.monitor
        await _in_thread(monitor.prepare)
        monitor.start_learning()
        try:
            await self.watch()
            monitor.scene, saved = await _in_thread(self._solve)
        finally:
            monitor.stop_learning()
        return _Answer(saved.success, ["The fixed scene is learnt and in use.", monitor.summary, *saved.lines])

    def _solve(self) -> tuple[FixedScene, _Answer]:
        scene = self.context.pipeline.monitor.build_scene()
        return scene, self.save("scene", ".safetensors", scene.save)


class Services:
    """Serves one request at a time. The services outlive each activation, so that every caller gets an answer."""

    def __init__(self, node: Any) -> None:
        self.context: Context | None = None
        """Set while the node is active."""
        self._job: _Calibration | _Learning | None = None
        self._publisher = CalibrationPublisher(node)
        group = ReentrantCallbackGroup()  # Frames must still be handled while a request waits.
        for name, kind in (("calibrate", partial(_Calibration, publisher=self._publisher)), ("learn_scene", _Learning)):
            node.create_service(Trigger, f"~/{name}", partial(self._serve, kind), callback_group=group)

    async def _serve(self, kind: Callable[[Context], _Calibration | _Learning], _: Any, response: Any) -> Any:
        try:
            if self._job:
                raise DspdhError("another request is still running")
            if not self.context:
                raise DspdhError("the node is not active")
            if self.context.pipeline.cell.settings.keypoints_only:
                raise DspdhError("this needs the fit: turn keypoints_only off")
            self._job = kind(self.context)
            try:
                success, lines = await self._job.run()
            finally:
                self._job = None
            response.success, response.message = success, "\n".join(filter(None, lines))
        except Exception as error:
            response.success, response.message = False, str(error)
        return response

    def add(self, outcome: Outcome, reports: Sequence[Reported]) -> None:
        """Take in every good image."""
        if self._job and self._job.is_watching:
            self._job.add(outcome, reports)
        if (context := self.context) and context.settings.publish_calibration:
            self._publisher.update(context.mounts, outcome.camera, outcome.frame.origin, context.states[0])

    @property
    def needs_tf(self) -> bool:
        """Whether `/tf` must be read."""
        return bool(self._job and self._job.needs_tf) or self._publisher.is_listening

    def tick(self) -> None:
        """End the watching when its time is up, whether or not frames came, or when the node has been deactivated."""
        if (job := self._job) and not job.has_ended and (job.progress > 1 or not self.context):
            job.end(completed=self.context is not None)
